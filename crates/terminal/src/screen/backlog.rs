//! Output that waits to be emulated, and how much emulation the agent may be made to wait for.

use std::time::Instant;

use bstr::ByteSlice;

/// The newest output is always emulated. This much fills the scrollback at 200 bytes a row.
pub(super) const KEPT: usize = 1 << 20;
/// Older output is emulated up to this many bytes a second, and skipped beyond that.
const PER_SECOND: f64 = (2 << 20) as f64;
/// How far to look for a place where a cut splits no line or escape sequence.
const CUT_WINDOW: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Backlog(Vec<u8>);

impl Backlog {
    /// Appends, and says whether it is time to [`shed`](Self::shed).
    pub(super) fn push(&mut self, output: &[u8]) -> bool {
        self.0.extend_from_slice(output);
        self.0.len() >= KEPT + KEPT / 2
    }

    pub(super) fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }

    /// Hands over what is older than the newest [`KEPT`] bytes.
    pub(super) fn shed(&mut self, consume: impl FnOnce(&[u8])) {
        let excess = self.0.len().saturating_sub(KEPT);
        let Some(start) = excess.checked_sub(CUT_WINDOW) else { return };
        let window = &self.0[start..excess];
        let cut = window.rfind_byte(b'\n').map(|at| at + 1).or_else(|| window.rfind_byte(0x1b));
        let cut = cut.map_or(excess, |at| start + at);
        consume(&self.0[..cut]);
        self.0.drain(..cut);
    }
}

/// A token bucket of bytes that holds one second's worth.
pub(super) struct Allowance {
    bytes: f64,
    counted: Instant,
}

impl Allowance {
    pub(super) fn full() -> Self {
        Self { bytes: PER_SECOND, counted: Instant::now() }
    }

    /// A refusal empties the bucket, so a flood is skipped as one stretch and not in stripes.
    pub(super) fn spend(&mut self, bytes: usize) -> bool {
        let earned = self.counted.elapsed().as_secs_f64() * PER_SECOND;
        let left = (self.bytes + earned).min(PER_SECOND) - bytes as f64;
        *self = Self { bytes: left.max(0.0), counted: Instant::now() };
        left >= 0.0
    }
}
