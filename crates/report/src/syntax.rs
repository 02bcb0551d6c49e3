//! Sorts code into a few classes, to which the style sheet gives each theme's colours.

use std::sync::LazyLock;

use two_face::re_exports::syntect::easy::ScopeRangeIterator;
use two_face::re_exports::syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// The first that fits the innermost scope decides.
static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let scopes = [
        ("comment", "comment"),
        ("string", "string"),
        ("markup.raw", "string"),
        ("keyword.operator.word", "keyword"),
        ("keyword.operator", PLAIN),
        ("keyword", "keyword"),
        ("storage", "keyword"),
        ("constant", "value"),
        ("variable.language", "value"),
        ("entity.other.attribute-name", "value"),
        ("markup.underline.link", "value"),
        ("entity.name.function", "call"),
        ("support.function", "call"),
        ("support.macro", "call"),
        ("variable.function", "call"),
        ("entity.name", "type"),
        ("support.class", "type"),
        ("support.type", "type"),
        ("markup.heading", "type"),
        ("meta.interpolation", PLAIN),
        ("meta.template.expression", PLAIN),
    ];
    scopes.iter().filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, *class))).collect()
});

pub(crate) const PLAIN: &str = "";

/// Part of a line.
pub(crate) struct Token {
    pub(crate) class: &'static str,
    pub(crate) text: String,
}

/// A grammar, and where in it the lines so far have led.
#[derive(Clone)]
pub(crate) struct Highlighter {
    state: ParseState,
    scopes: ScopeStack,
}

impl Highlighter {
    /// For a file of this name, if its language is known.
    pub(crate) fn of(name: &str) -> Option<Self> {
        let syntax = SYNTAXES
            .find_syntax_by_extension(name)
            .or_else(|| SYNTAXES.find_syntax_by_extension(name.rsplit_once('.')?.1))
            .filter(|syntax| syntax.scope != SYNTAXES.find_syntax_plain_text().scope)?;
        Some(Self { state: ParseState::new(syntax), scopes: ScopeStack::new() })
    }

    /// The next line's tokens, unless the grammar fails on it.
    pub(crate) fn tokens(&mut self, line: &str) -> Option<Vec<Token>> {
        let ended = format!("{line}\n");
        let steps = self.state.parse_line(&ended, &SYNTAXES).ok()?;
        let mut tokens: Vec<Token> = Vec::new();
        for (range, step) in ScopeRangeIterator::new(&steps, &ended) {
            self.scopes.apply(step).ok()?;
            let text = ended.get(range)?.trim_end_matches('\n');
            let class = self.class();
            match tokens.last_mut() {
                _ if text.is_empty() => {}
                Some(last) if last.class == class => last.text += text,
                _ => tokens.push(Token { class, text: text.to_owned() }),
            }
        }
        Some(tokens)
    }

    fn class(&self) -> &'static str {
        let fitting = |&scope| CLASSES.iter().find(|(prefix, _)| prefix.is_prefix_of(scope));
        self.scopes.as_slice().iter().rev().find_map(fitting).map_or(PLAIN, |(_, class)| class)
    }
}
