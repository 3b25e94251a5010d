//! `--constraint`. A feature is a label: `K=V`, or `K` for `K=true`.

use std::collections::BTreeMap;

use rota_model::{Invalid, Name, invalid};

use crate::units;

/// An expression may have this many alternatives, once its parentheses are multiplied out.
const MOST_ALTERNATIVES: usize = 1000;
const MOST_PARENTHESES: usize = 100;

pub(super) type Labels = BTreeMap<Name, Name>;

/// What a job's nodes must be like.
#[derive(Debug, PartialEq)]
pub(super) struct Constraint {
    /// Each node must have all the labels of one of these.
    pub(super) alternatives: Vec<Labels>,
    /// `[a|b]`: all of the nodes must meet the same alternative.
    pub(super) is_matching: bool,
    /// `a*2`: this many of the nodes must meet one of these alternatives.
    pub(super) counted: Vec<(Vec<Labels>, u32)>,
}

impl Constraint {
    pub(super) fn read(text: &str) -> Result<Self, Invalid> {
        if text.matches('(').count() > MOST_PARENTHESES {
            return Err(invalid!("it may have {MOST_PARENTHESES} pairs of parentheses"));
        }
        let text = text.replace(' ', "");
        let mut parser = Parser { rest: &text, counted: Vec::new() };
        let alternatives =
            if text.is_empty() { vec![Labels::new()] } else { parser.expression()? };
        if !parser.rest.is_empty() {
            return Err(invalid!("{:?} is out of place; join features with & or |", parser.rest));
        }
        if alternatives.is_empty() {
            return Err(invalid!("no node has two values of one label; for either, write K=A|B"));
        }
        Ok(Self { alternatives, is_matching: text.contains('['), counted: parser.counted })
    }
}

struct Parser<'a> {
    rest: &'a str,
    counted: Vec<(Vec<Labels>, u32)>,
}

impl<'a> Parser<'a> {
    /// As in Slurm, the operators apply from left to right.
    fn expression(&mut self) -> Result<Vec<Labels>, Invalid> {
        let mut alternatives = self.operand()?;
        loop {
            if self.take(&['|']) {
                alternatives.extend(self.operand()?);
            } else if self.take(&['&', ',']) {
                alternatives = both(&alternatives, &self.operand()?)?;
            } else {
                return Ok(alternatives);
            }
        }
    }

    fn operand(&mut self) -> Result<Vec<Labels>, Invalid> {
        let is_bracket = self.rest.starts_with('[') && !self.rest[1..].contains('[');
        let alternatives = if self.take(if is_bracket { &['['] } else { &['('] }) {
            let inner = self.expression()?;
            if !self.take(&[')', ']']) {
                return Err(invalid!("a bracket is not closed"));
            }
            inner
        } else {
            vec![self.feature()?]
        };
        if !self.take(&['*']) {
            return Ok(alternatives);
        }
        let count = units::count(self.word(false))?;
        self.counted.push((alternatives, count));
        Ok(vec![Labels::new()])
    }

    /// In `K=A|B`, the bar lists values of the one label, unless another `K=` follows it.
    fn feature(&mut self) -> Result<Labels, Invalid> {
        let name = self.word(false);
        if name.is_empty() {
            return Err(invalid!("a feature is missing before {:?}", self.rest));
        }
        let Some((key, value)) = name.split_once('=') else {
            return Ok(Labels::from([(name.into(), "true".into())]));
        };
        let before = self.rest;
        let mut more_values = self.word(true);
        if more_values.contains('=') {
            (self.rest, more_values) = (before, "");
        }
        Ok(Labels::from([(key.into(), format!("{value}{more_values}").into())]))
    }

    fn word(&mut self, takes_bars: bool) -> &'a str {
        let ends_it = |letter| "&,*()[]".contains(letter) || (letter == '|' && !takes_bars);
        let (word, rest) = self.rest.split_at(self.rest.find(ends_it).unwrap_or(self.rest.len()));
        self.rest = rest;
        word
    }

    fn take(&mut self, letters: &[char]) -> bool {
        let rest = self.rest.strip_prefix(letters);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }
}

/// The alternatives of `left & right`, less those that no node can meet.
fn both(left: &[Labels], right: &[Labels]) -> Result<Vec<Labels>, Invalid> {
    if left.len() * right.len() > MOST_ALTERNATIVES {
        return Err(invalid!("it has more than {MOST_ALTERNATIVES} alternatives; simplify it"));
    }
    let mut alternatives = Vec::new();
    for one in left {
        for other in right {
            alternatives.extend(merge(one, other));
        }
    }
    Ok(alternatives)
}

/// The labels of a node that meets both. `None` if they allow some label no value in common.
fn merge(one: &Labels, other: &Labels) -> Option<Labels> {
    let mut merged = one.clone();
    for (key, values) in other {
        let mut common: Vec<&str> = values.split('|').collect();
        if let Some(allowed) = one.get(key) {
            common.retain(|value| allowed.split('|').any(|choice| choice == *value));
        }
        if common.is_empty() {
            return None;
        }
        merged.insert(key.clone(), common.join("|").into());
    }
    Some(merged)
}
