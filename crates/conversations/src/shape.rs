//! The allow-list of a transcript's lines and fields, which also says where secrets are looked for.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// Masks the secrets in the pieces of one text, and gives each piece back.
pub type Mask<'a> = &'a dyn Fn(&[&str]) -> Vec<String>;

/// The fields of a JSON object that may travel. All others are dropped.
///
/// Each list of names has spaces between them. A list of kinds may have names that end in `*`.
/// A shape also stands for a list of such objects, and for a text in their place.
///
/// ```
/// use leftoff_conversations::Shape;
///
/// const LINE: Shape = Shape::exact("time")
///     .kinds("type", &[("prompt reply", Shape::free("text"))])
///     .without("settings permission.*");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    exact: &'static str,
    free: &'static str,
    signed: &'static str,
    nested: &'static [(&'static str, Shape)],
    tag: &'static str,
    kinds: &'static [(&'static str, Shape)],
    without: &'static str,
    needs: &'static str,
    link: &'static str,
}

/// How often each kind of thing that a shape does not know was left out.
pub(crate) type Unknown = BTreeMap<String, u64>;

impl Shape {
    /// No fields.
    pub const EMPTY: Self = Self::exact("");

    /// These fields stay as they are, unless they hold objects: ids, times, signatures, images.
    pub const fn exact(names: &'static str) -> Self {
        let none = "";
        Self {
            exact: names,
            free: none,
            signed: none,
            nested: &[],
            tag: none,
            kinds: &[],
            without: none,
            needs: none,
            link: none,
        }
    }

    /// These fields may hold anything, and all text in them is masked.
    pub const fn free(names: &'static str) -> Self {
        Self::EMPTY.and_free(names)
    }

    /// See [`free`](Self::free).
    pub const fn and_free(self, names: &'static str) -> Self {
        Self { free: names, ..self }
    }

    /// These texts cannot be changed, so an object that has a secret in one is dropped.
    pub const fn signed(self, names: &'static str) -> Self {
        Self { signed: names, ..self }
    }

    /// These fields have shapes of their own.
    pub const fn nested(self, nested: &'static [(&'static str, Self)]) -> Self {
        Self { nested, ..self }
    }

    /// The value of `tag` says which further fields an object has. Other objects are dropped.
    pub const fn kinds(self, tag: &'static str, kinds: &'static [(&'static str, Self)]) -> Self {
        Self { tag, kinds, ..self }
    }

    /// The kinds that are dropped on purpose. The user is told of any other. Where lines have no
    /// tag, their fields' names stand for their kinds.
    pub const fn without(self, kinds: &'static str) -> Self {
        Self { without: kinds, ..self }
    }

    /// An object that is left without this field is dropped.
    pub const fn needs(self, name: &'static str) -> Self {
        Self { needs: name, ..self }
    }

    /// An object of another kind that has this field stays, with only the fields that all kinds
    /// have, since others point to it.
    pub const fn linked_by(self, name: &'static str) -> Self {
        Self { link: name, ..self }
    }

    /// What may travel of a line, with its secrets masked.
    pub(crate) fn clean(
        &self,
        line: Value,
        mask: Mask<'_>,
        unknown: &mut Unknown,
    ) -> Option<Value> {
        let mut names = line.as_object().into_iter().flat_map(Map::keys);
        let is_foreign = self.tag.is_empty() && !names.clone().any(|it| is_among(self.without, it));
        let kind = names.next().filter(|_| is_foreign).cloned();
        let Some(mut line) = self.admit(line, mask, unknown) else {
            kind.iter().for_each(|kind| note(unknown, &mask(&[kind]).concat()));
            return None;
        };
        let mut texts = Vec::new();
        self.texts("", &mut line, &mut texts);
        // With its name before it, since that can be what gives a secret away.
        let pieces = texts.iter().flat_map(|(name, text)| [*name, ": \"", text.as_str(), "\"\n"]);
        let masked = mask(&pieces.collect::<Vec<_>>()).into_iter().skip(2).step_by(4);
        texts.into_iter().zip(masked).for_each(|((_, text), masked)| *text = masked);
        Some(line)
    }

    /// What may arrive of a line that has been masked.
    pub(crate) fn allowed(&self, line: Value) -> Option<Value> {
        let as_it_is = |pieces: &[&str]| pieces.iter().map(|&piece| piece.into()).collect();
        self.admit(line, &as_it_is, &mut Unknown::new())
    }

    fn admit(&self, value: Value, mask: Mask<'_>, unknown: &mut Unknown) -> Option<Value> {
        match value {
            Value::Array(items) => {
                Some(items.into_iter().filter_map(|it| self.admit(it, mask, unknown)).collect())
            }
            Value::Object(mut fields) => {
                let mut kept = Map::new();
                self.take(&mut fields, &mut kept, mask, unknown)?;
                (!kept.is_empty()).then_some(kept.into())
            }
            plain => Some(plain),
        }
    }

    fn take(
        &self,
        fields: &mut Map<String, Value>,
        kept: &mut Map<String, Value>,
        mask: Mask<'_>,
        unknown: &mut Unknown,
    ) -> Option<()> {
        if let Some(kind) = self.kind_of(fields) {
            kind.take(fields, kept, mask, unknown)?;
            kept.extend(fields.remove_entry(self.tag));
        } else if !self.tag.is_empty() {
            let name = fields.get(self.tag).and_then(Value::as_str).unwrap_or("nameless");
            if !is_among(self.without, name) {
                note(unknown, &mask(&[name]).concat());
            }
            fields.get(self.link)?;
        }
        for (name, value) in self.exact.split(' ').filter_map(|name| fields.remove_entry(name)) {
            let has_object = value.is_object() || crate::items(&value).iter().any(Value::is_object);
            kept.extend((!has_object).then_some((name, value)));
        }
        kept.extend(self.free.split(' ').filter_map(|name| fields.remove_entry(name)));
        for (name, value) in self.signed.split(' ').filter_map(|name| fields.remove_entry(name)) {
            let text = value.as_str()?;
            (mask(&[text]) == [text]).then_some(())?;
            kept.insert(name, value);
        }
        for (names, shape) in self.nested {
            for (name, value) in names.split(' ').filter_map(|name| fields.remove_entry(name)) {
                kept.extend(shape.admit(value, mask, unknown).map(|value| (name, value)));
            }
        }
        (self.needs.is_empty() || kept.contains_key(self.needs)).then_some(())
    }

    fn kind_of(&self, fields: &Map<String, Value>) -> Option<&'static Self> {
        let name = fields.get(self.tag).and_then(Value::as_str).unwrap_or_default();
        self.kinds.iter().find(|(names, _)| is_among(names, name)).map(|(_, shape)| shape)
    }

    /// The texts in which secrets are looked for, each with its field's name.
    fn texts<'a>(&self, name: &'a str, value: &'a mut Value, found: &mut Texts<'a>) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| self.texts(name, it, found)),
            Value::Object(fields) => {
                let shapes: Vec<_> =
                    std::iter::successors(Some(self), |it| it.kind_of(fields)).collect();
                for (name, value) in fields {
                    let mut nested = shapes.iter().flat_map(|shape| shape.nested);
                    if let Some((_, shape)) = nested.find(|(names, _)| is_among(names, name)) {
                        shape.texts(name, value, found);
                    } else if shapes.iter().any(|shape| is_among(shape.free, name)) {
                        all_texts(name, value, found);
                    }
                }
            }
            plain => all_texts(name, plain, found),
        }
    }
}

type Texts<'a> = Vec<(&'a str, &'a mut String)>;

fn all_texts<'a>(name: &'a str, value: &'a mut Value, found: &mut Texts<'a>) {
    match value {
        Value::String(text) => found.push((name, text)),
        Value::Array(items) => items.iter_mut().for_each(|item| all_texts(name, item, found)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, it)| all_texts(name, it, found))
        }
        _ => {}
    }
}

fn is_among(names: &str, name: &str) -> bool {
    let fits = |it: &str| it.strip_suffix('*').map_or(it == name, |start| name.starts_with(start));
    names.split_whitespace().any(fits)
}

/// Counts a thing that is left out. Only so many kinds are told apart.
pub(crate) fn note(unknown: &mut Unknown, kind: &str) {
    let kind = format!("{kind:.40}");
    let is_told = unknown.len() < 12 || unknown.contains_key(&kind);
    *unknown.entry(if is_told { kind } else { "others".into() }).or_default() += 1;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const BLOCK: Shape = Shape::EMPTY.kinds(
        "type",
        &[("call", Shape::free("input")), ("thought", Shape::exact("seal").signed("text"))],
    );
    const LINE: Shape = Shape::exact("id")
        .kinds("type", &[("say", Shape::EMPTY.nested(&[("content", BLOCK)]))])
        .without("mode*")
        .linked_by("id");

    fn clean(line: Value) -> (Option<Value>, Vec<String>) {
        let mask = |pieces: &[&str]| pieces.iter().map(|it| it.replace("secret", "*")).collect();
        let mut unknown = Unknown::new();
        (LINE.clean(line, &mask, &mut unknown), unknown.into_keys().collect())
    }

    #[test]
    fn only_named_fields_stay_and_only_free_ones_are_masked() {
        let line = json!({"type": "say", "allow": "all", "id": {"allow": "all"}, "content": [
            {"type": "call", "input": {"seal": ["a secret"]}},
            {"type": "thought", "text": "plain", "seal": "secret"},
            {"type": "thought", "text": "the secret", "seal": "x"},
            {"type": "new"}, "secret"]});
        let kept = json!({"type": "say", "content": [
            {"type": "call", "input": {"seal": ["a *"]}},
            {"type": "thought", "text": "plain", "seal": "secret"}, "*"]});
        assert_eq!(clean(line), (Some(kept), vec!["new".into()]));
    }

    #[test]
    fn a_line_of_another_kind_goes_unless_others_point_to_it() {
        assert_eq!(clean(json!({"type": "mode-x", "allow": 1})), (None, vec![]));
        let linked = clean(json!({"type": "secret", "id": 1, "allow": 1}));
        assert_eq!(linked, (Some(json!({"id": 1})), vec!["*".into()]));
    }
}
