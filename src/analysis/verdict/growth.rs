//! Tests whether one group of stacks keeps growing. There are three ways to grow, and a test for each.
//!
//! - **Survivors.** In most leaks, blocks pile up. The births of the live blocks then hold the whole history, so
//!   one snapshot is enough. Only blocks that have outlived every freed block of the group count. That leaves none
//!   of a sawtooth or of a full cache, and all of a leak that shares their stack.
//! - **A container** is one block that is replaced by a larger one at ever longer intervals, such as a `Vec` or a
//!   `HashMap`.
//! - **Levels.** In a queue that backs up, every block is freed in the end, and only the sum shows the growth.

use super::curve::{Curve, Kind, MAX_PAUSE_RATIO, Rise, Threshold};
use super::history::{Cohort, History, Level, StackHistory};
use crate::engine::Sum;
use crate::model::{largest_first, sort_by};

/// Nine samples, with two in each third.
const SURVIVORS: Threshold = Threshold { errors: 3.0, errors_per_third: 1.4, share_per_third: 0.12 };
/// A group that was growing at the last snapshot needs less, so that a run of bad luck does not clear it.
const KNOWN_SURVIVORS: Threshold = Threshold { errors: 2.0, errors_per_third: 0.9, share_per_third: 0.07 };
const LEVELS: Threshold = Threshold { errors: 3.5, errors_per_third: 2.0, share_per_third: 0.12 };
const LEVELS_OF_A_GROWING_HEAP: Threshold = Threshold { errors: 2.5, errors_per_third: 0.0, share_per_third: 0.07 };

/// A survivor is at least this many times as old as the longest life of a freed block.
const SURVIVOR_AGE: f64 = 1.25;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Evidence {
    Survivors {
        blocks_per_time: f64,
    },
    /// `previous_step` is when the container got the block before its present one.
    Container {
        previous_step: f64,
        bytes: f64,
    },
    Levels,
}

/// A group of stacks that keeps growing.
pub(super) struct Finding<'a> {
    /// The stacks that have a part in the growth, largest part first. Never empty.
    pub(super) stacks: Vec<&'a StackHistory>,
    pub(super) rise: Rise,
    pub(super) evidence: Evidence,
}

impl<'a> Finding<'a> {
    fn new(
        group: &[&'a StackHistory],
        rise: Rise,
        evidence: Evidence,
        gain: &dyn Fn(&StackHistory) -> f64,
    ) -> Option<Self> {
        let mut gains: Vec<(&StackHistory, f64)> = group.iter().map(|&stack| (stack, gain(stack))).collect();
        gains.retain(|&(_, gain)| gain > 0.0);
        largest_first(&mut gains, |&(_, gain)| gain);
        (!gains.is_empty()).then(|| Self {
            stacks: gains.into_iter().map(|(stack, _)| stack).collect(),
            rise,
            evidence,
        })
    }

    /// Whether its blocks are no older than those that a much larger group of stacks has freed. In a cache that many
    /// stacks fill, one of them is bound to have got all its blocks lately, and alone it looks like a leak.
    pub(super) fn may_be_part_of_a_cache(&self, now: f64, Evictions(stacks): &Evictions) -> bool {
        const MANY: usize = 4;
        let cohorts = self.stacks.iter().flat_map(|stack| &stack.cohorts);
        let oldest = cohorts.map(|cohort| now - cohort.born).fold(0.0, f64::max);
        let evicting = stacks.partition_point(|&(longest_life, _)| SURVIVOR_AGE * longest_life > oldest);
        let own: f64 = self.stacks.iter().map(|stack| stack.live_bytes()).sum();
        evicting >= MANY && stacks[evicting - 1].1 >= MANY as f64 * own
    }
}

/// The longest life of each stack's freed blocks, longest first, with the live bytes of that stack and those before it.
pub(super) struct Evictions(Vec<(f64, f64)>);

impl Evictions {
    pub(super) fn of(history: &History) -> Self {
        let (mut stacks, mut sum) =
            (Vec::from_iter(history.stacks.values().map(|it| (it.longest_life, it.live_bytes()))), 0.0);
        largest_first(&mut stacks, |stack| stack.0);
        for (_, bytes) in &mut stacks {
            sum += *bytes;
            *bytes = sum;
        }
        Self(stacks)
    }
}

/// What the tests need to know besides the group.
#[derive(Clone, Copy)]
pub(super) struct GrowthTests<'a> {
    pub(super) history: &'a History,
    /// How long growth must have lasted.
    pub(super) min_span: f64,
    /// The pace at which the heap grows beyond what has been explained. If it is set, weaker evidence is enough for
    /// a group that explains much of it.
    pub(super) unexplained: Option<f64>,
}

impl GrowthTests<'_> {
    /// Tests a group. `was_growing` says whether it was growing at the last snapshot.
    pub(super) fn run<'a>(
        &self,
        group: &[&'a StackHistory],
        is_one_line: bool,
        was_growing: bool,
    ) -> Option<Finding<'a>> {
        self.survivors(group, is_one_line, was_growing).or_else(|| {
            // Among several lines, the temporaries of one would only blur the levels of the others.
            let group = &Vec::from_iter(group.iter().copied().filter(|stack| is_one_line || stack.has_lasted))[..];
            let levels = self.history.levels(group);
            let container = self.container(group, &levels).filter(|_| is_one_line);
            let (rise, evidence) =
                container.or_else(|| Some((self.rising_levels(group, &levels, is_one_line)?, Evidence::Levels)))?;
            let from = levels.iter().rfind(|level| level.time <= rise.since).map_or(f64::MIN, |level| level.time);
            let then =
                |stack: &StackHistory| stack.levels.iter().find(|it| it.time == from).map_or(0.0, |it| it.bytes.value);
            Finding::new(group, rise, evidence, &|stack| stack.live_bytes() - then(stack))
        })
    }

    fn survivors<'a>(&self, group: &[&'a StackHistory], is_one_line: bool, was_growing: bool) -> Option<Finding<'a>> {
        // One young temporary would make a leak that has stopped seem to go on.
        let may_survive = |stack: &&StackHistory| stack.has_lasted || stack.levels.len() == 1;
        let (group, longest_life) = without_rare_long_lives(group.iter().copied().filter(may_survive).collect());
        let end = self.history.now() - SURVIVOR_AGE * longest_life;
        let mut cohorts: Vec<&Cohort> =
            group.iter().flat_map(|stack| &stack.cohorts).filter(|it| it.born <= end).collect();
        sort_by(&mut cohorts, |a, b| a.born.total_cmp(&b.born));
        let curve = |by_chance: bool| {
            let add = |sum: &mut Sum, cohort: &&Cohort| {
                *sum += Sum {
                    variance: if by_chance { cohort.chance_variance } else { cohort.bytes.variance },
                    ..cohort.bytes
                };
                Some((cohort.born, *sum))
            };
            Curve { points: cohorts.iter().scan(Sum::default(), add).collect(), end, kind: Kind::Cumulative }
        };
        // Four exact blocks from one line are a pattern. Four from four lines are a coincidence.
        let threshold = if was_growing { KNOWN_SURVIVORS } else { SURVIVORS };
        let mut rise = curve(!is_one_line).rise(self.min_span.max(longest_life), threshold, &|_, _| true)?;
        let measured = || cohorts.iter().filter(|cohort| cohort.born > rise.measured.0);
        let blocks = measured().map(|cohort| cohort.blocks).sum::<f64>() / (end - rise.measured.0);
        rise.gain.variance = measured().map(|cohort| cohort.bytes.variance).sum();
        let in_window = |cohort: &&Cohort| cohort.born > rise.since && cohort.born <= end;
        let gain = |stack: &StackHistory| stack.cohorts.iter().filter(in_window).map(|it| it.bytes.value).sum();
        // A few blocks from the very start of the stretch are start-up data that the leak happened to follow.
        let early = rise.since + (end - rise.since) / 10.0;
        let (start_up, rest): (Vec<&StackHistory>, Vec<&StackHistory>) =
            group.iter().partition(|stack| stack.cohorts.iter().all(|it| it.born <= early && it.bytes.variance == 0.0));
        let total = |stacks: &[&StackHistory]| -> f64 { stacks.iter().map(|stack| gain(stack)).sum() };
        let group = if total(&start_up) < total(&rest) / 20.0 { rest } else { group };
        Finding::new(&group, rise, Evidence::Survivors { blocks_per_time: blocks }, &gain)
    }

    /// Follows the group's largest block. A snapshot during a rehash has the old table too, which does not matter.
    fn container(&self, group: &[&StackHistory], levels: &[Level]) -> Option<(Rise, Evidence)> {
        // The first sight of each record size.
        let mut steps: Vec<&Level> = Vec::new();
        for level in levels {
            let last = steps.last().map_or(0.0, |step| step.largest.size);
            steps.extend((level.largest.size > 1.25 * last).then_some(level));
        }
        let [.., first, second, third] = steps[..] else { return None };
        let [(small, began), (middle, previous), (large, last)] =
            [first, second, third].map(|step| (step.largest.size, step.largest.born));
        let (now, held) = (self.history.now(), levels.last()?.bytes);
        // A buffer that is reused grows too, whenever a larger request comes. But it keeps no pace.
        let change_of_pace = (large - middle) / (last - previous) / ((middle - small) / (previous - began));
        let since_first = &levels[levels.partition_point(|level| level.time < first.time)..];
        // Temporaries of random sizes set records too. But a container's block lives until it is replaced.
        let is_long_lived = since_first.windows(2).any(|pair| {
            pair[0].largest == pair[1].largest && pair[1].time - pair[1].largest.born >= (last - previous) / 4.0
        }) || group.iter().any(|stack| stack.longest_life >= (last - previous) / 2.0);
        // A snapshot during a `realloc` has neither block, so the one before a step may dip.
        let is_before_step = |next: &Level| next.time == second.time || next.time == third.time;
        let never_shrinks = (0..since_first.len())
            .filter(|&at| !since_first.get(at + 1).is_some_and(is_before_step) || since_first[at].bytes.value > 0.0)
            .is_sorted_by_key(|at| since_first[at].largest.size);
        let is_growing = is_long_lived
            && never_shrinks
            && (0.4..3.0).contains(&change_of_pace)
            && now - began >= self.min_span
            && now - last <= MAX_PAUSE_RATIO * (last - previous)
            && held.value >= 1.5 * first.bytes.value;
        // The rest of the group, such as a map's other shards, is taken to grow in step with the largest block.
        let share = 1.0 - middle / large;
        let gain = Sum { value: held.value * share, variance: held.variance * share * share };
        is_growing.then_some((
            Rise { since: began, measured: (previous, last), gain },
            Evidence::Container { previous_step: previous, bytes: held.value },
        ))
    }

    fn rising_levels(&self, group: &[&StackHistory], levels: &[Level], is_one_line: bool) -> Option<Rise> {
        let points = levels.iter().map(|level| (level.time, level.bytes)).collect();
        let curve = Curve { points, end: self.history.now(), kind: Kind::Estimates };
        let lasting: f64 = group.iter().filter(|stack| stack.has_lasted).map(|stack| stack.live_bytes()).sum();
        // Temporaries can rise a few times by chance, and a sawtooth seems to rise for long if its period is close to
        // that of the snapshots. So short-lived blocks need six rises, and must push the process's peak up.
        let is_not_chance = |start: f64, gain: f64| {
            let readings = &self.history.readings[self.history.readings.len() - curve.since(start).len()..];
            lasting >= gain / 2.0
                || (readings.len() > 6 && readings[readings.len() - 1].peak - readings[0].peak >= gain / 2.0)
        };
        let (threshold, times_falls) =
            if self.unexplained.is_some() { (LEVELS_OF_A_GROWING_HEAP, 1.5) } else { (LEVELS, 2.0) };
        // The sum of unrelated lines is judged only to explain a growth of the total.
        let min_pace = self.unexplained.map(|pace| pace / 3.0).or(is_one_line.then_some(0.0))?;
        let accept = |start, gain| is_not_chance(start, gain) && curve.outweighs_falls(start, gain, times_falls);
        curve.rise(self.min_span, threshold, &accept).filter(|rise| rise.pace() >= min_pace)
    }
}

/// The group without the few small stacks whose blocks were freed after the longest lives, and the longest life in
/// the rest. One such stack would otherwise hide the survivors of all the others.
///
/// No more than a few may go. In a cache that many stacks fill, some stacks have had no sample freed by chance, and
/// alone they would look like a leak.
fn without_rare_long_lives(mut group: Vec<&StackHistory>) -> (Vec<&StackHistory>, f64) {
    largest_first(&mut group, |stack| stack.longest_life);
    let mut allowance = group.iter().map(|stack| stack.live_bytes()).sum::<f64>() / 5.0;
    let left_out = group.iter().take_while(|stack| {
        allowance -= stack.levels.iter().map(|level| level.bytes.value).fold(0.0, f64::max);
        stack.longest_life > 0.0 && allowance >= 0.0
    });
    let group = group.split_off(left_out.count());
    let longest_life = group.first().map_or(0.0, |stack| stack.longest_life);
    (group, longest_life)
}
