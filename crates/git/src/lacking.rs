//! What one object database needs from another.

use std::collections::HashSet;

use leftoff_core::Cancel;

use crate::{Id, Mode, ObjectKind, Objects, Result};

impl Objects {
    /// The objects here that `tips` reach and `other` lacks, or `None` if there are over `most`.
    /// What `other` has, it is taken to have with all that it reaches. A commit's parents count
    /// only if it `has_parents`.
    pub fn lacked_by(
        &self,
        other: &Self,
        tips: &[Id],
        has_parents: impl Fn(Id) -> bool,
        most: usize,
        cancel: &Cancel,
    ) -> Result<Option<Vec<Id>>> {
        let (mut lacking, mut seen, mut pending) = (Vec::new(), HashSet::new(), tips.to_vec());
        while let Some(id) = pending.pop() {
            if !seen.insert(id) || other.has(id) {
                continue;
            }
            cancel.check()?;
            // A shallow or partial clone lacks some itself.
            let Some((kind, _)) = self.header(id) else { continue };
            match kind {
                ObjectKind::Blob => {}
                ObjectKind::Tag => pending.extend(self.links(id, "object")?),
                ObjectKind::Commit => {
                    pending
                        .extend(self.links(id, "parent")?.into_iter().filter(|_| has_parents(id)));
                    pending.push(self.tree_of(id)?);
                }
                ObjectKind::Tree => {
                    let children = self.children(id)?.into_iter();
                    let own = children.filter(|child| child.mode != Some(Mode::Gitlink));
                    pending.extend(own.map(|child| child.id));
                }
            }
            lacking.push(id);
            if lacking.len() > most {
                return Ok(None);
            }
        }
        Ok(Some(lacking))
    }
}
