//! A recursive-descent parser, which allocates for every token and node, from deep stacks that seldom repeat.

use std::hint::black_box;
use std::iter::Peekable;
use std::vec::IntoIter;

use crate::workloads::Batch;

/// The operators, from the loosest to the tightest.
const LEVELS: [&str; 4] = ["|&", "<=", "+-", "*/"];

#[allow(dead_code, reason = "the tree is only built")]
enum Expression {
    Name(String),
    Call(String, Vec<Expression>),
    Negation(Box<Expression>),
    Binary(String, Box<Expression>, Box<Expression>),
}

struct Parser(Peekable<IntoIter<String>>);

impl Parser {
    fn new(source: &str) -> Self {
        Self(Vec::from_iter(source.split_whitespace().map(str::to_owned)).into_iter().peekable())
    }

    fn take(&mut self, one_of: &str) -> Option<String> {
        self.0.next_if(|token| token.len() == 1 && one_of.contains(token.as_str()))
    }

    #[inline(never)]
    fn binary(&mut self, level: usize) -> Expression {
        let Some(operators) = LEVELS.get(level) else { return self.primary() };
        let mut left = self.binary(level + 1);
        while let Some(operator) = self.take(operators) {
            left = Expression::Binary(operator, Box::new(left), Box::new(self.binary(level + 1)));
        }
        left
    }

    #[inline(never)]
    fn primary(&mut self) -> Expression {
        if self.take("!").is_some() {
            return Expression::Negation(Box::new(self.primary()));
        } else if self.take("(").is_some() {
            return (self.binary(0), self.take(")")).0;
        }
        let name = self.0.next().expect("a name");
        if self.take("(").is_none() {
            return Expression::Name(name);
        }
        let mut arguments = vec![self.binary(0)];
        while self.take(",)").is_some_and(|token| token == ",") {
            arguments.push(self.binary(0));
        }
        Expression::Call(name, arguments)
    }
}

fn expression(random: &mut fastrand::Rng, depth: u32) -> String {
    let (kind, operator) = (random.u8(..8), LEVELS.concat().remove(random.usize(..8)));
    let mut inner = || expression(random, depth.saturating_sub(1));
    match kind {
        _ if depth == 0 || kind == 0 => format!("value{}", random.u16(..)),
        1 => format!("! ( {} )", inner()),
        2 | 3 => format!("function ( {} , {} )", inner(), inner()),
        4 | 5 => format!("( {} {operator} {} )", inner(), inner()),
        _ => format!("{} {operator} {}", inner(), inner()),
    }
}

/// Parses 200 expressions that nest up to eight deep.
pub fn workload() -> Batch {
    let mut random = fastrand::Rng::with_seed(4);
    let sources = Vec::from_iter((0..200).map(|_| expression(&mut random, 8)));
    Box::new(move || {
        sources.iter().for_each(|source| drop(black_box(Parser::new(source).binary(0))));
        1
    })
}
