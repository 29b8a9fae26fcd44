//! A plain bridge in a method of a cache is reported.

#[derive(Shardable)]
struct Cache {
    keys: Vec<Tensor>,
}

impl Cache {
    fn reorder(&mut self, beams: &Tensor) -> Result<()> {
        for key in &mut self.keys {
            // error: [unordered_bridge] at `beams.to_device(key.device())`
            *key = key.index_select(&beams.to_device(key.device())?, 0)?;
        }
        Ok(())
    }
}
