//! Which facts a reader wants. A filter never reads a fact's object.

use serde::{Deserialize, Serialize};

use super::page::Entries;
use crate::{fact::Fact, route::lies_in};

/// The most bytes in an encoded filter.
pub const FILTER_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Term<'a> {
    /// This zone, or one that lies in it.
    FromZone(&'a str),
    ToZone(&'a str),
    /// A pattern, in which `*` is any text and `?` any one character.
    Subject(&'a str),
    Predicate(&'a str),
    Label(&'a str, &'a str),
}

/// Sorted terms, encoded back to back. A fact must match one of the terms for each field, and one
/// for each label, that has any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filter<'a>(pub &'a [u8]);

impl<'a> Filter<'a> {
    /// `None` if the terms do not fit in `out`.
    pub fn encode(terms: &mut [Term<'_>], out: &'a mut [u8]) -> Option<Self> {
        terms.sort_unstable();
        let mut bytes = 0;
        for run in terms.chunk_by(|a, b| a == b) {
            bytes += postcard::to_slice(&run[0], &mut out[bytes..]).ok()?.len();
        }
        Some(Self(&out[..bytes]))
    }

    pub fn terms(self) -> impl Iterator<Item = Term<'a>> {
        Entries::new(self.0).flatten()
    }

    pub fn matches(self, fact: &Fact<'_>) -> bool {
        let (mut previous, mut is_met) = (None::<Term<'_>>, true);
        for term in self.terms() {
            if !previous.is_some_and(|previous| previous.is_alternative_to(term)) {
                if !is_met {
                    return false;
                }
                is_met = false;
            }
            is_met = is_met || term.matches(fact);
            previous = Some(term);
        }
        is_met
    }
}

impl Term<'_> {
    fn is_alternative_to(self, other: Term<'_>) -> bool {
        match (self, other) {
            (Self::Label(name, _), Term::Label(other, _)) => name == other,
            _ => core::mem::discriminant(&self) == core::mem::discriminant(&other),
        }
    }

    fn matches(self, fact: &Fact<'_>) -> bool {
        match self {
            Self::FromZone(zone) => lies_in(fact.from_zone(), zone),
            Self::ToZone(zone) => lies_in(fact.to_zone(), zone),
            Self::Subject(pattern) => glob(pattern, fact.subject()),
            Self::Predicate(predicate) => fact.predicate() == predicate,
            Self::Label(name, value) => fact.labels().any(|label| label == (name, value)),
        }
    }
}

/// Only the last `*` is ever tried again, so no pattern takes more than quadratic time.
fn glob(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    let mut retry = None;
    loop {
        let wanted = pattern.next();
        if wanted == Some('*') {
            retry = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (wanted, text.next(), &mut retry) {
            (None, None, _) => return true,
            (Some(wanted), Some(found), _) if wanted == '?' || wanted == found => {}
            (_, Some(_), Some((after_star, rest))) => {
                rest.next();
                (pattern, text) = (after_star.clone(), rest.clone());
            }
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Term::*, *};
    use crate::fact::Draft;

    #[test]
    fn a_pattern_covers_the_whole_subject() {
        for pattern in [
            "*",
            "ofen:Süd/7",
            "ofen:*",
            "*/?",
            "o*:S?d*",
            "**7",
            "*S*7*",
        ] {
            assert!(glob(pattern, "ofen:Süd/7"), "{pattern}");
        }
        for pattern in ["", "ofen", "*Süd", "ofen:Süd/7?", "O*", "*7*7"] {
            assert!(!glob(pattern, "ofen:Süd/7"), "{pattern}");
        }
    }

    #[test]
    fn one_term_of_each_field_must_match() {
        let mut draft = Draft::new("m", "tank:7", "weighed", "1");
        (draft.from_zone, draft.to_zone) = (Some("PlantA/scale"), Some("Lab"));
        draft.labels = &[("line", "3"), ("shift", "b")];
        let mut bytes = [0; 128];
        let fact = draft.encode(&mut bytes, &mut []).unwrap();
        let matches =
            |terms: &mut [Term<'_>]| (Filter::encode(terms, &mut [0; 128]).unwrap()).matches(&fact);
        assert!(matches(&mut []));
        assert!(matches(&mut [
            Predicate("x"),
            FromZone("PlantA"),
            Predicate("weighed")
        ]));
        assert!(matches(&mut [
            Label("line", "4"),
            Label("shift", "b"),
            Label("line", "3")
        ]));
        assert!(!matches(&mut [Label("line", "3"), Label("shift", "a")]));
        assert!(!matches(&mut [FromZone("Plant"), Predicate("weighed")]));
        assert!(!matches(&mut [Subject("tank:*"), ToZone("PlantA")]));
    }
}
