//! The longest chain of dependent nodes.

use std::collections::HashMap;
use std::time::Duration;

use super::{TimelineError, Trace};

/// The chain of dependent nodes whose durations add up to the most: no number
/// of threads could do the work in less.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CriticalPath {
    /// The nodes' indices, each depending on the one before.
    pub nodes: Vec<usize>,
    /// The sum of their durations.
    pub duration: Duration,
}

#[derive(Clone, Copy)]
enum Visit {
    New,
    Open,
    /// The longest chain that ends here, and the node before this one in it.
    Done(Duration, Option<usize>),
}

impl CriticalPath {
    /// A depth-first search with its own stack, since a chain may be a million long.
    pub(super) fn of(traces: &[Trace]) -> Result<Self, TimelineError> {
        let places: HashMap<usize, usize> =
            traces.iter().enumerate().map(|(place, trace)| (trace.index, place)).collect();
        let needs = |place: usize| traces[place].dependencies.iter().filter_map(|index| places.get(index).copied());
        let longest = |visits: &[Visit], among: &mut dyn Iterator<Item = usize>| {
            among
                .filter_map(|place| if let Visit::Done(total, _) = visits[place] { Some((total, place)) } else { None })
                .max()
        };
        let mut visits = vec![Visit::New; traces.len()];
        for root in 0..traces.len() {
            let mut stack = vec![(root, needs(root))];
            while let Some((place, rest)) =
                stack.last_mut().filter(|(place, _)| !matches!(visits[*place], Visit::Done(..)))
            {
                let place = *place;
                visits[place] = Visit::Open;
                match rest.next().map(|next| (next, visits[next])) {
                    Some((next, Visit::New)) => stack.push((next, needs(next))),
                    Some((next, Visit::Open)) => {
                        let cycle = stack.iter().map(|(place, _)| *place).skip_while(|&place| place != next);
                        return Err(TimelineError::Cycle(cycle.map(|place| traces[place].index).collect()));
                    }
                    Some(_) => {}
                    None => {
                        let (before, previous) = longest(&visits, &mut needs(place)).unzip();
                        visits[place] = Visit::Done(before.unwrap_or_default() + traces[place].duration(), previous);
                        stack.pop();
                    }
                }
            }
        }
        let (duration, last) = longest(&visits, &mut (0..traces.len())).unzip();
        let previous = |&place: &usize| if let Visit::Done(_, previous) = visits[place] { previous } else { None };
        let chain = std::iter::successors(last, previous);
        let mut nodes: Vec<usize> = chain.map(|place| traces[place].index).collect();
        nodes.reverse();
        Ok(Self { nodes, duration: duration.unwrap_or_default() })
    }
}
