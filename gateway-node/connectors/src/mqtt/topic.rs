//! Topics: which a filter covers, and making one from a fact.

use std::fmt::Write;

use crate::formats::template::Template;
use crate::runtime::Stored;

/// Whether everything that `narrow` matches, `wide` does. A topic is a filter that matches itself.
pub fn covers(wide: &str, narrow: &str) -> bool {
    if narrow.starts_with('$') && wide.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = narrow.split('/');
    for pattern in wide.split('/') {
        match (pattern, levels.next()) {
            ("#", _) => return true,
            (_, None | Some("#")) => return false,
            (_, Some(level)) if pattern != "+" && pattern != level => return false,
            _ => {}
        }
    }
    levels.next().is_none()
}

/// A filter without the prefix that shares it among clients.
pub fn unshared(filter: &str) -> &str {
    let shared = filter
        .strip_prefix("$share/")
        .and_then(|rest| Some(rest.split_once('/')?.1));
    shared.or(filter.strip_prefix("$queue/")).unwrap_or(filter)
}

/// What would get us disconnected.
fn is_forbidden(c: char) -> bool {
    let noncharacter = matches!(c, '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xfffe == 0xfffe;
    c.is_control() || noncharacter
}

pub fn is_plain(text: &str) -> bool {
    !text.contains(|c| is_forbidden(c) || "+#".contains(c))
}

pub fn is_sendable(text: &str) -> bool {
    text.len() <= u16::MAX.into() && !text.contains(is_forbidden)
}

#[derive(Clone)]
pub enum Field {
    /// One level.
    Text(for<'a> fn(&'a Stored<'a>) -> &'a str),
    /// As many levels as it has parts between slashes.
    Path(for<'a> fn(&'a Stored<'a>) -> &'a str),
    Label(String),
}

pub fn template(text: &str) -> Result<Template<Field>, String> {
    if !is_plain(text) {
        return Err("a topic to publish on cannot hold `+`, `#` or control characters".into());
    }
    text.parse::<Template>()?.resolve(|name| {
        Ok(match name.as_str() {
            "subject" => Field::Text(|it| it.fact.subject),
            "subject.kind" => Field::Text(|it| it.fact.subject.split_once(':').map_or("", |(kind, _)| kind)),
            "subject.path" => Field::Path(|it| it.fact.subject.split_once(':').map_or(it.fact.subject, |(_, path)| path)),
            "predicate" => Field::Text(|it| it.fact.predicate),
            "message_id" => Field::Text(|it| it.envelope.message_id),
            "from_zone" => Field::Text(|it| it.envelope.from_zone),
            "from_zone.path" => Field::Path(|it| it.envelope.from_zone),
            "to_zone" => Field::Text(|it| it.envelope.to_zone),
            _ if let Some(label) = name.strip_prefix("label.") => Field::Label(label.into()),
            _ => {
                return Err(format!(
                    "{{{name}}} is none of {{subject}}, {{subject.kind}}, {{subject.path}}, {{predicate}}, {{message_id}}, \
                    {{from_zone}}, {{from_zone.path}}, {{to_zone}} and {{label.NAME}}"
                ));
            }
        })
    })
}

pub fn render(template: &Template<Field>, fact: &Stored<'_>) -> Result<String, String> {
    let mut topic = String::new();
    template.render(&mut topic, |field, topic| {
        match field {
            Field::Text(get) => push(get(fact), "/+#$%", topic),
            Field::Path(get) => push(get(fact), "+#$%", topic),
            Field::Label(name) => {
                let value = label(fact, name).ok_or(format!("it has no label {name:?}"))?;
                push(value, "/+#$%", topic);
            }
        }
        Ok::<_, String>(())
    })?;
    Ok(topic)
}

pub fn label<'a>(fact: &Stored<'a>, name: &str) -> Option<&'a str> {
    let mut labels = fact.envelope.labels.iter();
    labels
        .find(|(key, _)| *key == name)
        .map(|(_, value)| *value)
}

/// Percent-encodes the `special` characters, and those that no topic may have.
fn push(value: &str, special: &str, topic: &mut String) {
    for c in value.chars() {
        if special.contains(c) || is_forbidden(c) {
            (c.encode_utf8(&mut [0; 4]).bytes()).for_each(|byte| _ = write!(topic, "%{byte:02X}"));
        } else {
            topic.push(c);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_facts_text_is_one_plain_level() {
        let mut topic = String::new();
        push("$é/+#%\0\u{ffff}", "/+#$%", &mut topic);
        assert_eq!(topic, "%24é%2F%2B%23%25%00%EF%BF%BF");
    }

    #[test]
    fn filters_cover_topics_and_narrower_filters() {
        for (wide, narrow) in [
            ("a/#", "a"),
            ("a/#", "a/+/c"),
            ("+/+", "é/"),
            ("$SYS/#", "$SYS/x"),
            ("a/+", "a/+"),
        ] {
            assert!(covers(wide, narrow), "{wide} {narrow}");
        }
        for (wide, narrow) in [
            ("a/+", "a/#"),
            ("a/b", "a/+"),
            ("#", "$SYS/x"),
            ("a", "a/b"),
            ("a/+", "a"),
        ] {
            assert!(!covers(wide, narrow), "{wide} {narrow}");
        }
        assert_eq!(unshared("$share/group/a/#"), "a/#");
    }
}
