//! Text with `{name}` in it.

use serde::Deserialize;

/// Text in which `{name}` stands for a value.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Vec<(String, Option<String>)>);

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let piece = |piece: &str| match piece.strip_suffix('}').map(|it| it.split_once('{')) {
            Some(Some((text, name))) if !name.is_empty() && !name.contains('{') => {
                Ok((text.into(), Some(name.into())))
            }
            None if !piece.contains('{') => Ok((piece.into(), None)),
            _ => Err(format!("{text:.100?} needs a name between each `{{` and its `}}`")),
        };
        text.split_inclusive('}').map(piece).collect::<Result<_, _>>().map(Self)
    }
}

impl Template {
    /// The names in it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|(_, name)| name.as_deref())
    }

    /// The text, with what `value` gives for each name.
    pub fn fill<E>(&self, mut value: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
        let mut filled = String::new();
        for (text, name) in &self.0 {
            filled.push_str(text);
            filled.extend(name.as_deref().map(&mut value).transpose()?);
        }
        Ok(filled)
    }
}
