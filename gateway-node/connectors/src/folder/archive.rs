//! The `folder` output: facts in a file of JSON Lines for each day, and their artifacts beside it.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bsfg_base::Code;
use bsfg_base::os::access;
use bsfg_base::os::files::{make_folder, sync_name};
use bsfg_base::os::open::{self, FileExt};
use bsfg_client::LineWriter;
use bsfg_client::proto::GetObjectRequest;
use bsfg_core::fact::Digest;
use jiff::Timestamp;
use sha2::{Digest as _, Sha256};

use super::blocking;
use crate::formats::LINE_BYTES_MAX;
use crate::runtime::{Link, OrOutage, Sink, Stored, Target, Trouble, Verdicts, line};

const OFFER_MAX: usize = 5000;
const FILES: &str = "files";
const DAY_MS: u64 = 86_400_000;
const STEM_BYTES_MAX: usize = 150;

#[derive(clap::Args)]
pub struct Archive {
    #[arg(long)]
    path: PathBuf,
}

struct Writer<'a> {
    folder: &'a Path,
    link: &'a Link<'a>,
    lines: LineWriter,
}

impl Sink for Archive {
    fn offer_max(&self) -> usize {
        OFFER_MAX
    }

    async fn connect<'a>(&'a self, link: &'a Link<'a>) -> Result<impl Target + 'a, Trouble> {
        // A folder that has gone is a share that is not mounted, and must not be made in its place.
        let is_new = link.marks::<PathBuf>().await?.get("made") != Some(&self.path);
        let (path, is_check) = (self.path.clone(), link.is_check());
        let found = blocking(move || match is_new && !path.exists() {
            true if is_check => Ok(()),
            true => make_folder(&path),
            false => access::check_writable(&path),
        });
        found
            .await
            .or_outage(format!("cannot write in {}", self.path.display()))?;
        if is_new {
            link.set_mark("made", &self.path).await?;
        }
        Ok(Writer {
            folder: &self.path,
            link,
            lines: LineWriter::default(),
        })
    }
}

impl Target for Writer<'_> {
    async fn deliver(
        &mut self,
        facts: &[Stored<'_>],
        verdicts: &mut Verdicts,
    ) -> Result<(), Trouble> {
        let day = facts[0].committed_at_unix_ms / DAY_MS;
        let (mut text, mut given) = (String::new(), Verdicts::new());
        for fact in facts
            .iter()
            .take_while(|it| it.committed_at_unix_ms / DAY_MS == day)
        {
            match self.save_artifacts(fact).await {
                Ok(()) => {
                    line(&mut self.lines, &mut text, fact)?;
                    text.push('\n');
                    given.push(Ok(()));
                }
                // It ends the offer, so that no later line is written before it is in quarantine.
                Err(Trouble::Refused(why)) => {
                    given.push(Err(why));
                    break;
                }
                Err(trouble) => return Err(trouble),
            }
        }
        let date = Timestamp::from_millisecond((day * DAY_MS) as i64)
            .unwrap_or_default()
            .strftime("%F");
        let path = self.folder.join(format!(
            "{}-{date}.jsonl",
            safe_name(&self.link.identity.name)
        ));
        let what = format!("cannot write {}", path.display());
        blocking(move || append_once(&path, &text))
            .await
            .or_outage(what)?;
        *verdicts = given;
        Ok(())
    }
}

impl Writer<'_> {
    async fn save_artifacts(&self, fact: &Stored<'_>) -> Result<(), Trouble> {
        for (index, &digest) in fact.envelope.artifacts.iter().enumerate() {
            let [(label, _), _] = bsfg_client::file_labels(index, Path::new(""));
            let given = fact.envelope.labels.iter().find(|(name, _)| *name == label);
            let (files, wanted) = (self.folder.join(FILES), digest.to_owned());
            let name = safe_name(given.map_or(digest, |(_, name)| name));
            let what = format!("cannot write {name} in {}", files.display());
            let Some(path) = blocking(move || free_place(&files, &name, &wanted))
                .await
                .or_outage(&what)?
            else {
                continue;
            };
            let partial = self
                .folder
                .join(format!(".{}.partial", safe_name(&self.link.identity.name)));
            _ = tokio::fs::remove_file(&partial).await;
            let mut file = tokio::fs::File::create_new(&partial)
                .await
                .or_outage(&what)?;
            let request = GetObjectRequest {
                digest: digest.into(),
                ..Default::default()
            };
            match self
                .link
                .gateway
                .download(request, &mut file, |_, _| self.link.busy())
                .await
            {
                Err(error) if error.is(Code::MissingArtifact) => {
                    return Err(Trouble::Refused(error.to_string()));
                }
                downloaded => downloaded.or_outage(&what)?,
            }
            file.sync_all().await.or_outage(&what)?;
            drop(file);
            blocking(move || fs::rename(partial, &path).and_then(|()| sync_name(&path)))
                .await
                .or_outage(what)?;
        }
        Ok(())
    }
}

/// Where an artifact is to go: under its name, or if other bytes have that, with its digest put in.
/// Nowhere, if it is there already.
fn free_place(folder: &Path, name: &str, digest: &str) -> io::Result<Option<PathBuf>> {
    match fs::create_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        made => made.and_then(|()| sync_name(folder))?,
    }
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    let hex = digest.rsplit(':').next().unwrap_or_default();
    for part in [String::new(), format!(".{hex:.12}"), format!(".{hex}")] {
        let path = folder.join(format!("{stem}{part}{extension}"));
        match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(path)),
            Ok(found) if !found.is_file() => continue,
            found => _ = found?,
        }
        let mut hasher = Sha256::new();
        io::copy(&mut File::open(&path)?, &mut hasher)?;
        if Digest(hasher.finalize().into()).to_string() == digest {
            return sync_name(&path).map(|()| None);
        }
    }
    Err(io::Error::other("other files have its names"))
}

/// One plain name on Linux and on a Windows share, which no shell takes for a flag.
fn safe_name(given: &str) -> String {
    let plain = |c: char| {
        if c.is_alphanumeric() || " ._-+(),".contains(c) {
            c
        } else {
            '_'
        }
    };
    let name: String = given.trim_matches(['.', ' ']).chars().map(plain).collect();
    let (stem, extension) = name.split_at(
        name.rfind('.')
            .filter(|at| name.len() - at <= 16)
            .unwrap_or(name.len()),
    );
    let first = stem
        .split('.')
        .next()
        .unwrap_or_default()
        .trim_end()
        .to_uppercase();
    let is_port =
        ["COM", "LPT"].iter().any(|it| first.starts_with(it)) && first.chars().count() == 4;
    let is_special =
        is_port || stem.starts_with('-') || ["", "CON", "PRN", "AUX", "NUL"].contains(&&*first);
    let stem = &stem[..stem.floor_char_boundary(STEM_BYTES_MAX)];
    format!("{}{stem}{extension}", if is_special { "_" } else { "" })
}

/// Durably appends lines, but for those that an earlier attempt has left at the file's end.
fn append_once(path: &Path, lines: &str) -> io::Result<()> {
    let mut file = open::to_extend(path)?;
    let size = file.metadata()?.len();
    let mut tail = Vec::new();
    // Most lines are short, so little is read.
    for bytes in [4 << 10, 2 * LINE_BYTES_MAX as u64] {
        tail.resize(bytes.min(size) as usize, 0);
        file.read_exact_at(&mut tail, size - bytes.min(size))?;
        if tail.iter().filter(|&&byte| byte == b'\n').count() >= 2 {
            break;
        }
    }
    let whole = tail
        .iter()
        .rposition(|&byte| byte == b'\n')
        .map_or(0, |at| at + 1);
    if whole < tail.len() {
        file.set_len(size - (tail.len() - whole) as u64)?;
    }
    let last = tail[..whole]
        .split_inclusive(|&byte| byte == b'\n')
        .next_back();
    let mut rest = lines.split_inclusive('\n');
    _ = rest.find(|line| Some(line.as_bytes()) == last);
    let start = &lines.as_bytes()[..lines.len() - rest.map(str::len).sum::<usize>()];
    let mut found = vec![0; start.len()];
    let place = (size - (tail.len() - whole) as u64).checked_sub(start.len() as u64);
    let is_there = start.ends_with(last.unwrap_or(b"\0"))
        && place.is_some_and(|at| file.read_exact_at(&mut found, at).is_ok() && found == start);
    file.seek(SeekFrom::End(0))?;
    file.write_all(&lines.as_bytes()[if is_there { start.len() } else { 0 }..])?;
    file.sync_data()?;
    sync_name(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_one_plain_name() {
        for (given, safe) in [
            ("Prüfbericht 7.pdf", "Prüfbericht 7.pdf"),
            ("../../etc/passwd", "_.._etc_passwd"),
            ("..", "_"),
            (".bashrc", "bashrc"),
            ("-rf", "_-rf"),
            ("nul.txt", "_nul.txt"),
            ("C:\\a\n$(b)\u{202e}.exe ", "C__a__(b)_.exe"),
        ] {
            assert_eq!(safe_name(given), safe);
        }
        assert_eq!(
            safe_name(&("é".repeat(300) + ".pdf")),
            "é".repeat(75) + ".pdf"
        );
    }

    #[test]
    fn a_write_that_was_cut_anywhere_is_finished_and_not_repeated() {
        let (folder, page) = (tempfile::tempdir().unwrap(), "two\nthree\nfour\n");
        let path = folder.path().join("facts");
        for cut in 0..=page.len() {
            fs::write(&path, format!("one\n{}", &page[..cut])).unwrap();
            append_once(&path, page).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), format!("one\n{page}"));
        }
        fs::write(&path, "three\n").unwrap();
        append_once(&path, page).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), format!("three\n{page}"));
    }
}
