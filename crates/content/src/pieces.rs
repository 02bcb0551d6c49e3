//! Reads blobs into the content of chunks: small ones packed, large ones cut.

use std::collections::VecDeque;
use std::io::{self, Read};

use bytes::Bytes;
use leftoff_core::Blob;

use crate::Chunker;
use crate::chunker::{AVERAGE_CHUNK, SMALLEST_CHUNK};
use crate::sealing::Sealing;

const SMALLEST_PACK: usize = 256 << 10;

/// Whether a blob shares a chunk with others.
pub(crate) fn is_small(blob: &Blob) -> bool {
    blob.size() < SMALLEST_CHUNK as u64
}

/// The content of one chunk.
#[derive(Default)]
pub(crate) struct Piece {
    pub(crate) bytes: Bytes,
    pub(crate) portions: Vec<Portion>,
    /// The blobs that should have had a part in it.
    pub(crate) unreadable: Vec<(usize, io::Error)>,
}

/// A run of one blob's bytes in a [`Piece`].
pub(crate) struct Portion {
    /// The blob's place among those given to [`Pieces::new`].
    pub(crate) blob: usize,
    pub(crate) offset_in_blob: u64,
    pub(crate) offset_in_piece: usize,
    pub(crate) length: usize,
}

struct Cutting {
    blob: usize,
    offset: u64,
    chunker: Chunker,
}

/// Each step blocks, for no longer than one chunk takes to read.
pub(crate) struct Pieces {
    small: VecDeque<(usize, Blob)>,
    large: VecDeque<(usize, Blob)>,
    cutting: Option<Cutting>,
    sealing: Sealing,
}

impl Pieces {
    /// The smallest go first, so that running out of time costs the fewest blobs.
    pub(crate) fn new(blobs: &[Blob], sealing: Sealing) -> Self {
        let (small, mut large): (VecDeque<_>, VecDeque<_>) =
            blobs.iter().cloned().enumerate().partition(|(_, blob)| is_small(blob));
        large.make_contiguous().sort_by_key(|(_, blob)| blob.size());
        Self { small, large, cutting: None, sealing }
    }

    /// Reads no further in the blob being cut, if it has already failed.
    pub(crate) fn abandon_if(&mut self, has_failed: impl Fn(usize) -> bool) {
        self.cutting.take_if(|cutting| has_failed(cutting.blob));
    }

    /// A pack ends after a blob whose hash says so, with odds in proportion to its size. So a
    /// change to one blob seldom moves the ends of other packs.
    fn pack(&mut self) -> Piece {
        let (mut piece, mut bytes) = (Piece::default(), Vec::new());
        let room = self.sealing.room();
        while let Some((place, blob)) =
            self.small.pop_front_if(|(_, blob)| bytes.len() + blob.size() as usize <= room)
        {
            let offset_in_piece = bytes.len();
            bytes.reserve(blob.size() as usize);
            match blob.open().and_then(|mut reader| reader.read_to_end(&mut bytes)) {
                Ok(length) => {
                    piece.portions.push(Portion {
                        blob: place,
                        offset_in_blob: 0,
                        offset_in_piece,
                        length,
                    });
                    let draw = || {
                        let [a, b, c, ..] = self.sealing.disguise(blob.info().hash).0;
                        u32::from_be_bytes([0, a, b, c]) as usize % AVERAGE_CHUNK
                    };
                    if bytes.len() >= SMALLEST_PACK && draw() < length {
                        break;
                    }
                }
                Err(error) => {
                    bytes.truncate(offset_in_piece);
                    piece.unreadable.push((place, error));
                }
            }
        }
        Piece { bytes: bytes.into(), ..piece }
    }
}

impl Iterator for Pieces {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        let unreadable =
            |blob, error| Piece { unreadable: vec![(blob, error)], ..Piece::default() };
        if !self.small.is_empty() {
            return Some(self.pack());
        }
        loop {
            if let Some(Cutting { blob, offset, chunker }) = &mut self.cutting {
                match chunker.next() {
                    Some(Ok(bytes)) => {
                        let (blob, length) = (*blob, bytes.len());
                        let portion =
                            Portion { blob, offset_in_blob: *offset, offset_in_piece: 0, length };
                        *offset += length as u64;
                        return Some(Piece { bytes, portions: vec![portion], ..Piece::default() });
                    }
                    Some(Err(error)) => return Some(unreadable(*blob, error)),
                    None => {}
                }
            }
            let (place, blob) = self.large.pop_front()?;
            match Chunker::of(&blob).map(|chunker| chunker.with(self.sealing.cuts())) {
                Ok(chunker) => self.cutting = Some(Cutting { blob: place, offset: 0, chunker }),
                Err(error) => return Some(unreadable(place, error)),
            }
        }
    }
}
