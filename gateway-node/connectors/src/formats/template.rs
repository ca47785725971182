//! Text with `{name}` holes. `{{` and `}}` are the braces themselves.

/// A template whose names have been resolved to fields of type `F`.
#[derive(Clone, Debug)]
pub struct Template<F = String>(Vec<Part<F>>);

#[derive(Clone, Debug)]
enum Part<F> {
    Text(String),
    Field(F),
}

impl std::str::FromStr for Template {
    type Err = String;

    fn from_str(mut rest: &str) -> Result<Self, String> {
        if rest.is_empty() {
            return Err("it cannot be empty".into());
        }
        let mut parts = Vec::new();
        while let Some(at) = rest.find(['{', '}']) {
            parts.push(Part::Text(rest[..at].to_owned()));
            let (brace, after) = rest[at..].split_at(1);
            rest = match (after.strip_prefix(brace), after.split_once('}')) {
                (Some(after), _) => {
                    parts.push(Part::Text(brace.to_owned()));
                    after
                }
                (None, Some((name, after))) if brace == "{" && !name.trim().is_empty() => {
                    parts.push(Part::Field(name.trim().to_owned()));
                    after
                }
                _ => return Err("write a field as {name}, and a brace itself as {{ or }}".into()),
            };
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }
}

impl<F> Template<F> {
    pub fn fields(&self) -> impl Iterator<Item = &F> {
        self.0.iter().filter_map(|part| match part {
            Part::Field(field) => Some(field),
            Part::Text(_) => None,
        })
    }

    pub fn resolve<G, E>(&self, resolve: impl Fn(&F) -> Result<G, E>) -> Result<Template<G>, E> {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => Ok(Part::Text(text.clone())),
            Part::Field(field) => resolve(field).map(Part::Field),
        });
        parts.collect::<Result<_, _>>().map(Template)
    }

    /// Replaces `out` with the text; `fill` adds each field's value to it.
    pub fn render<E>(
        &self,
        out: &mut String,
        mut fill: impl FnMut(&F, &mut String) -> Result<(), E>,
    ) -> Result<(), E> {
        out.clear();
        self.0.iter().try_for_each(|part| match part {
            Part::Text(text) => {
                out.push_str(text);
                Ok(())
            }
            Part::Field(field) => fill(field, out),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_holes_and_keeps_doubled_braces() {
        let template: Template = "{{a}}:{ b c }/{d}".parse().unwrap();
        let mut out = String::new();
        template
            .render(&mut out, |name, out| {
                std::fmt::Write::write_str(out, &name.to_uppercase())
            })
            .unwrap();
        assert_eq!(out, "{a}:B C/D");
    }

    #[test]
    fn refuses_unbalanced_braces() {
        for text in ["", "{a", "a}", "{}", "}a}"] {
            assert!(text.parse::<Template>().is_err(), "{text}");
        }
    }
}
