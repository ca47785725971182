//! Turning one file of a watched folder into facts.

use std::fs::File;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use bsfg_base::Code;
use bsfg_base::os::open;
use bsfg_client::proto::Refusal;
use bsfg_client::{Batch, Error, explain, file_labels};
use bsfg_core::fact::{Digest, Draft};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::ledger::Entry;
use super::listing::Stamp;
use crate::formats::template::Template;
use crate::formats::{self, Input};
use crate::runtime::{Link, Trouble};

const WHY_BYTES_MAX: usize = 400;

pub enum Format {
    /// JSON Lines or CSV, which may be read while it grows.
    Text(formats::Options),
    Workbook(formats::Options),
    /// The file travels as an artifact.
    Whole(Labels),
}

#[derive(clap::Args)]
pub struct Labels {
    #[arg(long, default_value = "file:{file}", value_parser = template)]
    subject: Template,
    #[arg(long, default_value = "file_arrived", value_parser = template)]
    predicate: Template,
}

fn template(text: &str) -> Result<Template> {
    let template: Template = text.parse().map_err(|why: String| anyhow!(why))?;
    ensure!(
        template.fields().all(|name| name == "file"),
        "it can name only {{file}}"
    );
    Ok(template)
}

pub struct Reading<'a> {
    pub link: &'a Link<'a>,
    pub to: &'a str,
    pub entry: &'a mut Entry,
}

/// Some of a file's lines.
#[derive(Default)]
struct Piece {
    batch: Batch,
    /// Each line's number, and why it is not in the batch.
    lines: Vec<(u64, Option<Refusal>)>,
}

/// Cuts a file's new lines into pieces.
struct Cutter {
    to: String,
    after_line: u64,
    /// What keeps ids apart from those of an earlier file of the same name.
    suffix: String,
    piece: Piece,
    pieces: mpsc::Sender<Piece>,
}

impl Cutter {
    fn add(&mut self, line: u64, refusal: Option<Refusal>) -> Result<()> {
        const LINES_MAX: usize = 5000;
        self.piece.lines.push((line, refusal));
        if self.piece.batch.is_full() || self.piece.lines.len() >= LINES_MAX {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self
            .pieces
            .blocking_send(std::mem::take(&mut self.piece))
            .is_err()
        {
            bail!("the reading was given up");
        }
        Ok(())
    }
}

impl formats::Sink for Cutter {
    fn fact(&mut self, line: u64, draft: Draft<'_>) -> Result<()> {
        if line <= self.after_line {
            return Ok(());
        }
        let (id, mut draft) = ([draft.message_id, &self.suffix].concat(), draft);
        draft.message_id = &id;
        draft.to_zone = draft.to_zone.filter(|to| !to.is_empty()).or(Some(&self.to));
        self.piece.batch.push(&draft);
        self.add(line, None)
    }

    fn refuse(&mut self, line: u64, refusal: Refusal) -> Result<()> {
        if line <= self.after_line {
            Ok(())
        } else {
            self.add(line, Some(refusal))
        }
    }
}

impl Reading<'_> {
    /// Stores what the entry has not got to, and notes in it how that went.
    pub async fn read(
        &mut self,
        format: &Format,
        file: File,
        is_finished: bool,
    ) -> Result<(), Trouble> {
        self.entry.stop = match format {
            Format::Text(options) | Format::Workbook(options) => {
                self.read_lines(options, file, is_finished).await?
            }
            Format::Whole(labels) => self.send_whole(labels, file).await?,
        };
        self.entry.stop.iter_mut().for_each(cut);
        Ok(())
    }

    /// Gives why it could not go on, if it could not.
    async fn read_lines(
        &mut self,
        options: &formats::Options,
        file: File,
        is_finished: bool,
    ) -> Result<Option<String>, Trouble> {
        let entry = &mut *self.entry;
        let names_row =
            (options.table.id.iter().flat_map(Template::fields)).any(|name| name == "row");
        let (pieces, mut arrivals) = mpsc::channel(1);
        let mut cutter = Cutter {
            to: self.to.into(),
            after_line: entry.line,
            suffix: if names_row && entry.generation > 1 {
                format!("~{}", entry.generation)
            } else {
                String::new()
            },
            piece: Piece::default(),
            pieces,
        };
        let (options, name, size) = (options.clone(), entry.first_name.clone(), entry.stamp.size);
        let reader = spawn_blocking(move || {
            let input = Input::part(file, name, size, is_finished)?;
            let outcome = formats::read(input, &options, &mut cutter, &|_| ());
            cutter.flush().and(outcome)
        });
        while let Some(Piece { batch, lines }) = arrivals.recv().await {
            let mut results = self.link.append(batch).await?.into_iter();
            for (line, refusal) in lines {
                if let Some(refusal) = refusal.or_else(|| results.next()?.err()) {
                    let (count, first) = entry
                        .refused
                        .get_or_insert_with(|| (0, format!("line {line}: {refusal}")));
                    *count += 1;
                    cut(first);
                }
                entry.line = entry.line.max(line);
            }
        }
        Ok(reader
            .await
            .expect("it does not panic")
            .err()
            .map(|error| explain(&error)))
    }

    async fn send_whole(&mut self, labels: &Labels, file: File) -> Result<Option<String>, Trouble> {
        let (entry, again) = (&mut *self.entry, file.try_clone());
        let put = match self.link.is_check() {
            true => Ok(Digest([0; 32]).to_string()),
            false => self.link.gateway.put(tokio::fs::File::from(file)).await,
        };
        let digest = match put {
            Err(error) if matches!(error, Error::Io(_)) || error.is(Code::TooLarge) => {
                return Ok(Some(error.to_string()));
            }
            put => put?,
        };
        if again
            .and_then(|it| open::details(&it))
            .ok()
            .map(Stamp::from)
            != Some(entry.stamp)
        {
            return Ok(Some("it changed while it was being sent".into()));
        }
        let name = &entry.first_name;
        let [subject, predicate] = [&labels.subject, &labels.predicate].map(|template| {
            let mut text = String::new();
            let Ok(()) = template.render(&mut text, |_, out| {
                out.push_str(name);
                Ok::<_, std::convert::Infallible>(())
            });
            text
        });
        let (id, object) = (
            format!(
                "{name}~{}~{}",
                entry.generation,
                &digest[digest.len() - 16..]
            ),
            json!({"name": name, "size": entry.stamp.size}).to_string(),
        );
        let (named, artifacts) = (
            file_labels(0, Path::new(name)),
            [digest.parse().map_err(Error::from)?],
        );
        let labels = named.each_ref().map(|(name, value)| (&**name, &**value));
        let (mut draft, mut batch) = (
            Draft::new(&id, &subject, &predicate, &object),
            Batch::default(),
        );
        (draft.to_zone, draft.labels, draft.artifacts) = (Some(self.to), &labels, &artifacts);
        batch.push(&draft);
        let refusal = self.link.append(batch).await?.remove(0).err();
        entry.line = refusal.is_none().into();
        Ok(refusal.map(|it| it.to_string()))
    }
}

fn cut(why: &mut String) {
    why.truncate(why.floor_char_boundary(WHY_BYTES_MAX));
}
