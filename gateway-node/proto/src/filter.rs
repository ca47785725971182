//! A filter, between its protobuf form and the core's.

use std::fmt;

use bsfg_base::{Code, Refusal};
use bsfg_core::zone::filter::{self, FILTER_BYTES_MAX, Term};

use crate::Filter;

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The bytes of a [`filter::Filter`].
    pub fn to_terms(&self) -> Result<Vec<u8>, Refusal> {
        let invalid = |why| Refusal::new(Code::InvalidFilter, why);
        let mut terms = Vec::new();
        for zone in self.from_zone.iter().chain(&self.to_zone) {
            bsfg_base::names::check_zone_name(zone).map_err(invalid)?;
            if zone.contains('*') {
                let why = "a zone's name is no pattern; it covers the zones that lie in it";
                return Err(invalid(format!("{zone:?}: {why}")));
            }
        }
        if self
            .subject
            .iter()
            .chain(&self.predicate)
            .any(String::is_empty)
        {
            return Err(invalid("no fact has an empty subject or predicate".into()));
        }
        if let Some(predicate) = self.predicate.iter().find(|it| it.contains('*')) {
            let why = "a predicate is no pattern; name each one";
            return Err(invalid(format!("{predicate:?}: {why}")));
        }
        terms.extend(self.from_zone.iter().map(|zone| Term::FromZone(zone)));
        terms.extend(self.to_zone.iter().map(|zone| Term::ToZone(zone)));
        terms.extend(self.subject.iter().map(|pattern| Term::Subject(pattern)));
        terms.extend(self.predicate.iter().map(|text| Term::Predicate(text)));
        for label in &self.label {
            let unnamed = || invalid(format!("the label {label:?} is not NAME=VALUE"));
            let (name, value) = label.split_once('=').ok_or_else(unnamed)?;
            terms.push(Term::Label(name, value));
        }
        let mut out = [0; FILTER_BYTES_MAX];
        let encoded = filter::Filter::encode(&mut terms, &mut out).ok_or_else(|| {
            let why = format!("a filter is at most {FILTER_BYTES_MAX} bytes");
            Refusal::new(Code::TooLarge, why)
        })?;
        Ok(encoded.0.into())
    }
}

impl From<filter::Filter<'_>> for Filter {
    fn from(terms: filter::Filter<'_>) -> Self {
        let mut filter = Self::default();
        for term in terms.terms() {
            match term {
                Term::FromZone(zone) => filter.from_zone.push(zone.into()),
                Term::ToZone(zone) => filter.to_zone.push(zone.into()),
                Term::Subject(pattern) => filter.subject.push(pattern.into()),
                Term::Predicate(text) => filter.predicate.push(text.into()),
                Term::Label(name, value) => filter.label.push(format!("{name}={value}")),
            }
        }
        filter
    }
}

/// As the command line's flags.
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            ("from-zone", &self.from_zone),
            ("to-zone", &self.to_zone),
            ("subject", &self.subject),
            ("predicate", &self.predicate),
            ("label", &self.label),
        ];
        let flags = lists.iter().flat_map(|(flag, values)| {
            values
                .iter()
                .map(move |value| format!("--{flag} {value:?}"))
        });
        f.write_str(&flags.collect::<Vec<_>>().join(" "))
    }
}
