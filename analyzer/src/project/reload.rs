//! Replaces the texts of loaded files, and reads no other file again.

use super::load::Loaded;
use super::{in_parallel, parse};
use crate::ir;
use crate::program::FileId;

impl Loaded {
    /// The new texts must declare the same modules. It fails with the first that does not parse.
    pub fn replace(&mut self, texts: &[(FileId, String)]) -> Result<(), (FileId, String)> {
        let parsed = in_parallel(texts, |(id, text)| {
            parse::parse(&self.files[*id].path, Some(text))
        });
        for (&(id, _), mut parsed) in texts.iter().zip(parsed) {
            if let Some((_, problem)) = parsed.problem {
                return Err((id, problem));
            }
            take_links(&mut self.lowered[id].module, &mut parsed.lowered.module);
            parsed.file.is_reported = self.files[id].is_reported;
            (self.files[id], self.lowered[id]) = (parsed.file, parsed.lowered);
        }
        Ok(())
    }
}

fn take_links(old: &mut ir::Module, new: &mut ir::Module) {
    new.outline = std::mem::take(&mut old.outline);
    for (old, new) in old.inline.iter_mut().zip(&mut new.inline) {
        take_links(old, new);
    }
}
