//! The lines of a node's policy: who, `default` or `max`, a term and its value.

use warpshim_common::text::printable;

use crate::users::Who;
use crate::{Change, TERM_NAMES};

#[derive(Debug, Default)]
pub struct NodePolicy {
    /// Those that give way to others come first.
    rules: Vec<Rule>,
}

#[derive(Debug)]
struct Rule {
    line: usize,
    who: Who,
    is_ceiling: bool,
    change: Change,
}

#[derive(Debug, PartialEq, Eq)]
pub struct BadLine {
    pub number: usize,
    pub problem: String,
}

impl NodePolicy {
    pub fn parse(text: &str) -> Result<Self, BadLine> {
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        let lines =
            lines.map(|(line, number)| (line.split('#').next().unwrap_or(line).trim(), number));
        let rule = |(line, number)| {
            Rule::parse(line, number).map_err(|it| BadLine { number, problem: printable(&it) })
        };
        let mut rules: Vec<_> =
            lines.filter(|it| !it.0.is_empty()).map(rule).collect::<Result<_, _>>()?;
        rules.sort_by_key(|rule| match rule.who {
            Who::Everybody => 0,
            Who::Group(_) => 1,
            Who::User(_) => 2,
        });
        Ok(Self { rules })
    }

    /// The defaults and the ceilings of somebody of whom `applies` knows.
    pub(super) fn terms_for(&self, mut applies: impl FnMut(&Who) -> bool) -> (Change, Change) {
        let mut both = [Change::default(); 2];
        for rule in self.rules.iter().filter(|rule| applies(&rule.who)) {
            let terms = &mut both[usize::from(rule.is_ceiling)];
            *terms = rule.change.or(*terms);
        }
        both.into()
    }

    /// The lines that name a user or group which this system lacks, and so apply to nobody.
    pub fn strangers(&self) -> impl Iterator<Item = (usize, &Who)> {
        self.rules.iter().filter(|rule| !rule.who.exists()).map(|rule| (rule.line, &rule.who))
    }
}

impl Rule {
    fn parse(text: &str, line: usize) -> Result<Self, String> {
        let words = Vec::from_iter(text.split(|it: char| it.is_whitespace() || it == '='));
        let words = Vec::from_iter(words.into_iter().filter(|word| !word.is_empty()));
        let [who, kind, term, value @ ..] = &words[..] else {
            return Err(
                "expected who, default or max, a term and a value, as in: * max weight 2".into()
            );
        };
        let is_ceiling = match &*kind.to_ascii_lowercase() {
            "default" => false,
            "max" => true,
            _ => return Err(format!("{kind} is neither default nor max")),
        };
        let name = term.to_ascii_lowercase().replace('_', "-");
        if !TERM_NAMES.contains(&&*name) {
            return Err(format!("{term} is none of {}", TERM_NAMES.join(", ")));
        }
        if value.is_empty() {
            return Err(format!("{name} has no value"));
        }
        let change =
            Change::parse(&name, value.join(" ").as_ref()).map_err(|bad| bad.to_string())?;
        Ok(Self { line, who: Who::parse(who), is_ceiling, change })
    }
}
