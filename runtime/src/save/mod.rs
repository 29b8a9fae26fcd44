//! Saves what a model holds.
//!
//! A weight that has not changed is copied from its file, wherever the plan put it. Any other is read from the model.

mod changes;
mod file;
mod weight;
mod whole;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use shardable_checkpoint::write_atomic;

use self::changes::Changes;
use self::file::Item;
use crate::error::{Error, Result};
use crate::load::{Loaded, Origin};
use crate::nn::{PEFT_CONFIG, PEFT_WEIGHTS, PeftNames, adapted_layer, module_of, peft_config};

impl<M> Loaded<M> {
    /// Saves the weights that differ from the base checkpoint's in one safetensors file, for
    /// [`Loader::overlay`](crate::Loader::overlay).
    pub fn save_trained(&self, file: impl AsRef<Path>) -> Result<()> {
        if self.origin.lora.is_some() {
            return Err(Error::refused(
                "this model has adapters, which need their settings too: use `save_adapters`",
            ));
        }
        let changes = self.changes()?;
        let changed = self.items(&changes)?;
        if changed.is_empty() {
            return Err(Error::refused(
                "nothing was trained: choose weights with `Loader::trainable`",
            ));
        }
        self.spare_base(file.as_ref())?;
        file::write(file.as_ref(), changed)
    }

    /// Saves the LoRA adapters in a folder, in PEFT's format, for [`Loader::adapters`](crate::Loader::adapters) or for
    /// PEFT. Any other module that was trained, such as a new head, is saved with them.
    ///
    /// They get the names that transformers 5 gives the layers. Where those cannot be known, this logs a warning and
    /// writes the checkpoint's own names, with a config that PEFT refuses rather than misreads.
    pub fn save_adapters(&self, folder: impl AsRef<Path>) -> Result<()> {
        let Origin {
            source, lora, read, ..
        } = &self.origin;
        let Some(lora) = lora else {
            return Err(Error::refused(
                "this model has no adapters: add them with `Loader::lora`, or use `save_trained`",
            ));
        };
        let changes = self.changes()?;
        let mut items = self.items(&changes)?;
        let names: Vec<String> = items.keys().cloned().collect();
        let layers: BTreeSet<&str> = names
            .iter()
            .filter_map(|name| adapted_layer(name))
            .collect();
        if layers.is_empty() {
            return Err(Error::refused(
                "this model no longer holds its adapters: use `save`",
            ));
        }
        let others = names.iter().filter(|name| adapted_layer(name).is_none());
        let modules: BTreeSet<&str> = others.map(|name| module_of(name)).collect();
        if let Some(both) = layers.intersection(&modules).next() {
            return Err(Error::refused(format!(
                "`{both}` has an adapter and trained weights of its own, which PEFT's format cannot hold: use `save`"
            )));
        }
        // PEFT replaces such a module as a whole.
        for name in read.iter().filter(|name| {
            modules.contains(module_of(name))
                && !names.contains(name)
                && !changes.dropped.contains(*name)
        }) {
            items.insert(name.clone(), self.untrained(name)?);
        }
        let peft = PeftNames::new(&source.base.checkpoint, &layers, &modules);
        let config = peft_config(lora, &source.base.checkpoint, &peft);
        let items = items
            .into_iter()
            .map(|(name, item)| (peft.key(&name), item));
        file::write(&folder.as_ref().join(PEFT_WEIGHTS), items)?;
        peft.warning.iter().for_each(crate::log::warn);
        Ok(write_atomic(
            &folder.as_ref().join(PEFT_CONFIG),
            format!("{config:#}\n"),
        )?)
    }

    fn changes(&self) -> Result<Changes<'_>> {
        if self.origin.source.base.checkpoint.gguf().is_some() {
            return Err(Error::refused(
                "what is trained on a GGUF file would fit no other tool, \
                 since it reorders the weights; use the original \
                 checkpoint, or store `named_vars` yourself",
            ));
        }
        self.catch_up();
        Changes::of(self)
    }

    /// The weights that have changed, and those that were laid over the base.
    fn items<'a>(&'a self, changes: &'a Changes<'a>) -> Result<BTreeMap<String, Item<'a>>> {
        let source = &self.origin.source;
        let mut items: BTreeMap<_, _> = (changes.weights.iter())
            .map(|(name, it)| {
                (
                    name.clone(),
                    Item::made(&it.shape, it.dtype, || it.values()),
                )
            })
            .collect();
        for name in (self.origin.read.iter())
            .filter(|name| source.is_fresh(name) || source.overlaid.contains(*name))
        {
            if !items.contains_key(name) && !changes.dropped.contains(name) {
                items.insert(name.clone(), self.untrained(name)?);
            }
        }
        Ok(items)
    }

    fn untrained(&self, name: &str) -> Result<Item<'_>> {
        let source = &self.origin.source;
        if source.is_fresh(name) {
            return Err(Error::refused(format!(
                "`{name}` is fresh, and the model keeps it in no field that can be read: choose it with `trainable`"
            )));
        }
        Item::stored(&source.weights, name)
    }

    /// Refuses to write over a file of the base checkpoint.
    fn spare_base(&self, path: &Path) -> Result<()> {
        let is_it = |file: &std::path::PathBuf| {
            path.canonicalize()
                .is_ok_and(|path| file.canonicalize().ok() == Some(path))
        };
        match self.origin.source.base.checkpoint.files().iter().any(is_it) {
            true => Err(Error::refused_file(
                path,
                "it is the base checkpoint; save somewhere else",
            )),
            false => Ok(()),
        }
    }
}
