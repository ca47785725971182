//! What the flags add to each fact of the input.

use std::path::PathBuf;

use bsfg_base::Code;
use bsfg_base::text::printable;
use bsfg_client::file_labels;
use bsfg_core::fact::{Digest, Draft, LABELS_MAX};
use bsfg_proto::Refusal;
use indicatif::ProgressBar;

pub struct Additions {
    to: Vec<String>,
    valid_for_ms: Option<u64>,
    attached: Vec<(Digest, PathBuf)>,
    progress: ProgressBar,
    /// The notes that have been shown, each of which stands for all later lines too.
    noted: [bool; 2],
}

#[derive(Clone, Copy)]
enum Note {
    OwnDestination,
    TooManyLabels,
}

impl Additions {
    pub fn new(to: Vec<String>, valid_for_ms: Option<u64>, progress: ProgressBar) -> Self {
        Self {
            to,
            valid_for_ms,
            attached: Vec::new(),
            progress,
            noted: [false; 2],
        }
    }

    pub fn attach(&mut self, digests: Vec<Digest>, files: &[PathBuf]) {
        self.attached = digests.into_iter().zip(files.iter().cloned()).collect();
    }

    /// Calls `send` with the fact for each zone that it goes to: its own, or else each `--to`.
    pub fn apply(
        &mut self,
        line: u64,
        draft: Draft<'_>,
        mut send: impl FnMut(&Draft<'_>),
    ) -> Result<(), Refusal> {
        let (mut artifacts, mut names) = (draft.artifacts.to_vec(), Vec::new());
        for (digest, path) in self
            .attached
            .iter()
            .filter(|(it, _)| !draft.artifacts.contains(it))
        {
            names.extend(
                (path.as_os_str() != "-")
                    .then(|| file_labels(artifacts.len(), path))
                    .into_iter()
                    .flatten(),
            );
            artifacts.push(*digest);
        }
        names.retain(|(name, _)| draft.labels.iter().all(|label| label.0 != name));
        if !names.is_empty() && draft.labels.len() + names.len() > LABELS_MAX {
            names.clear();
            let why = || {
                format!(
                    "a fact has at most {LABELS_MAX} labels, so its files go without their names"
                )
            };
            self.note(Note::TooManyLabels, line, why);
        }
        let names = names.iter().map(|(name, value)| (&**name, &**value));
        let labels: Vec<_> = draft.labels.iter().copied().chain(names).collect();
        let mut draft = draft;
        (draft.artifacts, draft.labels) = (&artifacts, &labels);
        draft.valid_for_ms = draft.valid_for_ms.or(self.valid_for_ms);

        match (draft.to_zone.filter(|zone| !zone.is_empty()), &self.to[..]) {
            (None, []) => {
                let why = "to_zone: is missing; add it to the fact, or give --to";
                return Err(Refusal::new(Code::InvalidFact, why));
            }
            (None, zones) => zones.iter().for_each(|zone| {
                let mut copy = draft;
                copy.to_zone = Some(zone);
                send(&copy);
            }),
            (Some(own), zones) => {
                if zones.iter().any(|zone| zone != own) {
                    let why = || {
                        format!(
                            "it goes to its own to_zone, {own:?}; --to is only for lines that have none"
                        )
                    };
                    self.note(Note::OwnDestination, line, why);
                }
                send(&draft);
            }
        }
        Ok(())
    }

    fn note(&mut self, kind: Note, line: u64, why: impl FnOnce() -> String) {
        if !std::mem::replace(&mut self.noted[kind as usize], true) {
            self.progress
                .suspend(|| eprintln!("note: line {line}: {}", printable(&why())));
        }
    }
}
