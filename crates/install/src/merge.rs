//! Adds a hook's entries to the user's JSON and removes them, keeping comments and layout.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use crate::SettingsError;
use crate::command::program_in;

const BOM: &str = "\u{feff}";

/// JSON, with the comments and trailing commas that settings files often have.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// One harness's settings file.
pub(crate) struct Document<'a> {
    harness: &'a str,
    bom: &'static str,
    root: CstRootNode,
    top: CstObject,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(text: &str, harness: &'a str) -> Result<Self, SettingsError> {
        let (bom, text) = text.strip_prefix(BOM).map_or(("", text), |rest| (BOM, rest));
        let root = CstRootNode::parse(text, &SYNTAX)
            .map_err(|error| SettingsError::Syntax(error.to_string()))?;
        let top = root.object_value_or_create().ok_or_else(|| SettingsError::Shape {
            place: "the top level".to_owned(),
            expected: "an object",
        })?;
        Ok(Self { harness, bom, root, top })
    }

    pub(crate) fn text(&self) -> String {
        format!("{}{}", self.bom, self.root)
    }

    /// The settings alone, without their layout.
    pub(crate) fn value(&self) -> Value {
        self.top.to_serde_value().unwrap_or_default()
    }

    /// Makes `wanted` the hook's only entries.
    pub(crate) fn add(&self, wanted: &Value) -> Result<(), SettingsError> {
        self.add_to(&self.top, wanted, "")?;
        self.remove_from(&self.top, wanted, &Value::Null);
        Ok(())
    }

    /// Removes the hook's entries, and what only held them unless it is in `before`.
    pub(crate) fn remove(&self, before: &Value) {
        self.remove_from(&self.top, &Value::Null, before);
    }

    /// Whether there is no comment, and no setting but those that come with `wanted`.
    pub(crate) fn has_nothing_but(&self, wanted: &Value) -> bool {
        let settings = self.value();
        let mut settings = settings.as_object().into_iter().flatten();
        settings.all(|(key, value)| wanted[key] == *value) && !has_comment(self.root.children())
    }

    fn add_to(&self, object: &CstObject, wanted: &Value, path: &str) -> Result<(), SettingsError> {
        for (key, wanted) in wanted.as_object().into_iter().flatten() {
            let path = format!("{path}{key}");
            let wrong = |expected| SettingsError::Shape { place: format!("{path:?}"), expected };
            let named = |property: &CstObjectProp| property.decoded_name().as_ref() == Some(key);
            match (&object.properties().into_iter().filter(named).collect::<Vec<_>>()[..], wanted) {
                ([], _) => drop(object.append(key, input(wanted))),
                ([property], Value::Object(_)) => {
                    let inner = property.object_value().ok_or_else(|| wrong("an object"))?;
                    self.add_to(&inner, wanted, &format!("{path}."))?;
                }
                ([property], Value::Array(entries)) => {
                    self.set_entries(
                        &property.array_value().ok_or_else(|| wrong("a list"))?,
                        entries,
                    );
                }
                ([_], _) => {}
                _ => return Err(SettingsError::Repeated(path)),
            }
        }
        Ok(())
    }

    /// An entry is replaced where it stands, as a harness may approve hooks by their position.
    fn set_entries(&self, list: &CstArray, entries: &[Value]) {
        let mut entries = entries.iter();
        for item in list.elements() {
            if self.is_entry(&item)
                && let Some(new) = entries.next()
            {
                if item.to_serde_value().as_ref() != Some(new) {
                    match item.as_object() {
                        Some(old) => old.replace_with(input(new)),
                        None => item.as_string_lit().and_then(|old| old.replace_with(input(new))),
                    };
                }
            } else {
                self.remove_entries(item);
            }
        }
        entries.for_each(|new| drop(list.append(input(new))));
    }

    /// Spares the lists in `spared`. Tells whether it removed anything.
    fn remove_from(&self, object: &CstObject, spared: &Value, before: &Value) -> bool {
        let mut changed = false;
        for property in object.properties() {
            let (Some(key), Some(value)) = (property.decoded_name(), property.value()) else {
                continue;
            };
            let removed = match value.as_object() {
                Some(inner) => self.remove_from(&inner, &spared[&key], &before[&key]),
                None => !spared[&key].is_array() && self.remove_entries(value.clone()),
            };
            let empty = value
                .children()
                .iter()
                .all(|node| !node.is_comment() && (node.is_trivia() || node.is_token()));
            if removed && empty && before.get(&key).is_none() {
                property.remove();
            }
            changed |= removed;
        }
        changed
    }

    /// Removes the entries at or under a node. Tells whether there were any.
    fn remove_entries(&self, node: CstNode) -> bool {
        if node.parent().is_some_and(|parent| parent.is_array()) && self.is_entry(&node) {
            node.remove();
            return true;
        }
        let mut removed = false;
        for child in node.children_exclude_trivia_and_tokens() {
            removed |= self.remove_entries(child);
        }
        removed
    }

    /// Whether a node is the hook's command, an object that holds it, or a group of nothing else.
    fn is_entry(&self, node: &CstNode) -> bool {
        let Some(object) = node.as_object() else { return self.is_command(node) };
        let mut values = object.properties().into_iter().filter_map(|property| property.value());
        values.any(|value| match value.as_array().map(|list| list.elements()) {
            Some(items) => !items.is_empty() && items.iter().all(|item| self.is_entry(item)),
            None => self.is_command(&value),
        })
    }

    fn is_command(&self, node: &CstNode) -> bool {
        let text = node.as_string_lit().and_then(|text| text.decoded_value().ok());
        text.is_some_and(|text| program_in(&text, self.harness).is_some())
    }
}

fn has_comment(nodes: Vec<CstNode>) -> bool {
    nodes.iter().any(|node| node.is_comment() || has_comment(node.children()))
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields.iter().map(|(key, value)| (key.clone(), input(value))).collect(),
        ),
    }
}
