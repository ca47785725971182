//! Command lines for a shell, in which no name can be more than one word.

use std::path::{Path, absolute, is_separator};

use bsfg_base::text::printable;
use itertools::Itertools;

use super::Command;
use crate::context::Context;

/// Writes commands that reach the same zone as this process, from any folder.
pub struct Shell {
    /// The program, and the flags that choose the zone.
    start: Vec<String>,
    is_remote: bool,
}

impl Shell {
    pub fn new(context: &Context) -> Self {
        let program = std::env::args_os().next().unwrap_or_default();
        let mut start = match program.to_string_lossy().contains(is_separator) {
            true => vec![whole(program.as_ref())],
            false => vec![program.to_string_lossy().into()],
        };
        let remote = context.remote();
        let is_remote = !remote.addresses.is_empty();
        if is_remote {
            start.extend(flag("remote", &remote.addresses.join(",")));
            let credentials = remote.credentials.as_deref().map(whole);
            start.extend(flag("credentials", &credentials.unwrap_or_default()));
        } else {
            start.extend(flag("dir", &whole(&context.dir)));
        }
        Self { start, is_remote }
    }

    #[cfg(test)]
    pub fn local(dir: &str) -> Self {
        Self {
            start: [vec!["bsfg".into()], flag("dir", dir)].concat(),
            is_remote: false,
        }
    }

    /// One that works through the API. There is none if it would be shown otherwise than it runs.
    pub fn command(&self, purpose: &str, words: &[impl AsRef<str>]) -> Option<Command> {
        match cfg!(windows) {
            true => for_powershell(purpose, &self.start, words),
            false => chain(purpose.into(), &self.start, &[words]),
        }
    }

    /// Commands, each run if the last has succeeded, that need the zone's folder.
    pub fn in_folder(&self, purpose: &str, steps: &[&[impl AsRef<str>]]) -> Option<Command> {
        match self.is_remote {
            true => Self::elsewhere(purpose, "the zone, on its gateway", steps),
            false => chain(purpose.into(), &self.start, steps),
        }
    }

    /// The same for a `zone` whose folder is not known here.
    pub fn elsewhere(purpose: &str, zone: &str, steps: &[&[impl AsRef<str>]]) -> Option<Command> {
        let purpose = format!("{purpose}; run it in the folder of {zone}");
        // Without the flag, BSFG_DIR would choose another zone.
        chain(purpose, &["bsfg", "--dir", "."].map(String::from), steps)
    }
}

/// A flag and its value, which is not taken for another flag.
pub fn flag(name: &str, value: &str) -> Vec<String> {
    match value.starts_with('-') {
        true => vec![format!("--{name}={value}")],
        false => vec![format!("--{name}"), value.into()],
    }
}

/// A command's last word, which is not taken for a flag.
pub fn operand(value: &str) -> Vec<String> {
    let guard = value.starts_with('-').then_some("--");
    guard.into_iter().chain([value]).map(Into::into).collect()
}

fn whole(path: &Path) -> String {
    let whole = absolute(path).unwrap_or_else(|_| path.into());
    whole.to_string_lossy().into()
}

fn chain(purpose: String, start: &[String], steps: &[&[impl AsRef<str>]]) -> Option<Command> {
    let mut steps = steps.iter().map(|words| {
        let words = words.iter().map(AsRef::as_ref);
        (start.iter().map(String::as_str).chain(words).map(quote)).join(" ")
    });
    let line = steps.join(" && ");
    (printable(&line) == line).then_some(Command { purpose, line })
}

fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,@+".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

fn for_powershell(purpose: &str, start: &[String], words: &[impl AsRef<str>]) -> Option<Command> {
    let words = (start.iter().map(String::as_str)).chain(words.iter().map(AsRef::as_ref));
    let quote = |word: &str| {
        // It takes curly quotes for plain ones, and version 5 garbles the rest on their way to a program.
        let is_garbled =
            word.is_empty() || word.contains(['"', '‘', '’', '‚', '‛']) || word.ends_with('\\');
        let is_plain = |c: char| c.is_ascii_alphabetic() || c == '-';
        (!is_garbled).then(|| match word.chars().all(is_plain) && word != "--" {
            true => word.into(),
            false => format!("'{}'", word.replace('\'', "''")),
        })
    };
    let words: Vec<String> = words.map(quote).collect::<Option<_>>()?;
    let (purpose, line) = (purpose.into(), format!("& {}", words.join(" ")));
    (printable(&line) == line).then_some(Command { purpose, line })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leaves_its_quotes_in_powershell() {
        let start = [r"C:\Program Files\bsfg.exe".to_owned()];
        let line = |name| for_powershell("", &start, &["ping", name]).map(|it| it.line);
        let expected = r"& 'C:\Program Files\bsfg.exe' ping 'it''s $(x)'";
        assert_eq!(line("it's $(x)").unwrap(), expected);
        assert!(line("a’; x").is_none() && line("a\" --force").is_none());
    }

    #[test]
    fn a_shell_reads_each_name_back_as_one_word() {
        for name in [
            "a b", "it's", "$(id)", "`id`", "a;b", "*", "", "\\", "~", "ü",
        ] {
            let script = format!("printf '[%s]' {}", quote(name));
            let mut shell = std::process::Command::new("sh");
            let printed = shell.args(["-c", &script]).output().unwrap().stdout;
            assert_eq!(String::from_utf8(printed).unwrap(), format!("[{name}]"));
        }
    }

    #[test]
    fn no_command_is_made_of_a_name_that_cannot_be_shown() {
        for name in ["a\nb", "a\u{202e}b"] {
            assert!(Shell::local("/z").command("", &["ping", name]).is_none());
        }
    }
}
