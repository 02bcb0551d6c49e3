//! What keeps a page quick. Wherever one of these cuts something, the page says so.

/// Characters in a line, a name or a title.
pub(crate) const TEXT: usize = 2_000;
/// Characters in a line of a diff or a terminal beyond which it is folded until it is asked for.
pub(crate) const UNFOLDED: usize = 500;
/// Entries in any one list of a run: its files, or what its snapshot carried or left out.
pub(crate) const LIST: usize = 10_000;

/// Lines of one file's diff.
pub(crate) const FILE_LINES: usize = 5_000;
/// Lines of all of a run's diffs.
pub(crate) const RUN_LINES: usize = 150_000;

/// Bytes of diff that get syntax colours, which cost far more time than all the rest.
pub(crate) const FILE_COLOURED: usize = 64 << 10;
pub(crate) const RUN_COLOURED: usize = 192 << 10;
pub(crate) const PAGE_COLOURED: usize = 1 << 20;
/// Bytes in a coloured line. Grammars are slow on longer ones, which are mostly generated.
pub(crate) const LINE_COLOURED: usize = 500;

/// Pieces of text with a look of their own in a run's terminal.
pub(crate) const TERMINAL_PIECES: usize = 100_000;
/// Bytes of text in a run's terminal.
pub(crate) const TERMINAL_BYTES: usize = 4 << 20;
/// Characters in a terminal's line, which may be many wrapped rows.
pub(crate) const TERMINAL_LINE: usize = 20_000;

/// Entries of a run's conversation after the first, and their bytes.
pub(crate) const ENTRIES: usize = 2_000;
pub(crate) const CONVERSATION_BYTES: usize = 1 << 20;
/// Characters in one entry.
pub(crate) const ENTRY: usize = 20_000;

/// Bytes of page after which runs get only their cards.
pub(crate) const PAGE: usize = 48 << 20;
