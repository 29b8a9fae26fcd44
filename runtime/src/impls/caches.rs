//! candle-nn's caches and recurrent states.

use candle_core::{Result, StreamTensor, Tensor};
use candle_nn::kv_cache::{
    Cache, ConcatKvCache, IndicesAndMask, InterleavedKvCache, KvCache, RotatingCache,
    RotatingKvCache, ScatteredCacheBuilder, ScatteredKvCache,
};
use candle_nn::rnn::{GRUState, LSTMState};

use super::{duplicate_by_clone, owned_arguments};
use crate::Shardable;
use crate::visit::{Node, Visitor};

/// Each row gives what a cache shows, and how it is changed. They are written to, so they never get copies.
macro_rules! caches {
    ($($ty:ty: |$cache:ident, $visitor:ident| $parts:expr => $change:expr;)*) => {$(
        impl Shardable for $ty {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                let $cache = self;
                visitor.leaf::<Self>(|visitor| visitor.within(Node::Follow(None), |visitor| $parts.__visit(visitor)));
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                let $cache = self;
                if visitor.wants($cache) {
                    visitor.leaf::<Self>(|visitor| visitor.within(Node::Follow(None), |$visitor| $change));
                }
            }

            duplicate_by_clone!();
        }

        owned_arguments!($ty);
    )*};
}

const BUILD_IN_PLACE: &str =
    "candle gives no way to rebuild it, so create it on the device of the layer that uses it";

caches! {
    Cache: |cache, visitor| cache.all_data() => {
        let moved = move_cache(cache, visitor);
        visitor.store(cache, moved);
    };
    RotatingCache: |cache, visitor| cache.all_data() => {
        let moved = move_rotating(cache, visitor);
        visitor.store(cache, moved);
    };
    KvCache: |cache, visitor| (cache.k_cache(), cache.v_cache()) => {
        cache.k_cache_mut().__visit_mut(visitor);
        cache.v_cache_mut().__visit_mut(visitor);
    };
    RotatingKvCache: |cache, visitor| (cache.k_cache(), cache.v_cache()) => {
        cache.k_cache_mut().__visit_mut(visitor);
        cache.v_cache_mut().__visit_mut(visitor);
    };
    ConcatKvCache: |cache, visitor| (cache.k(), cache.v()) => {
        cache.k_mut().__visit_mut(visitor);
        cache.v_mut().__visit_mut(visitor);
    };
    InterleavedKvCache: |cache, visitor| cache.kv() => {
        let moved = move_interleaved(cache, visitor);
        visitor.store(cache, moved);
    };
    StreamTensor: |stream, visitor| stream.as_option() => {
        let moved = moved(stream.as_option().cloned(), visitor);
        visitor.store(stream, moved.map(StreamTensor::from));
    };
    LSTMState: |state, visitor| (&state.h, &state.c) => (&mut state.h, &mut state.c).__visit_mut(visitor);
    GRUState: |state, visitor| state.h => visitor.tensor_mut(&mut state.h);
    ScatteredKvCache: |cache, visitor| (cache.k(), cache.v()) => visitor.immovable::<Self>(BUILD_IN_PLACE);
    ScatteredCacheBuilder: |builder, visitor| builder.device() => visitor.immovable::<Self>(BUILD_IN_PLACE);
    IndicesAndMask: |indices, visitor| indices.mask() => visitor.immovable::<Self>(BUILD_IN_PLACE);
}

fn moved(data: Option<Tensor>, visitor: &mut dyn Visitor) -> Result<Option<Tensor>> {
    let mut data = data;
    data.__visit_mut(visitor);
    data.map(|data| data.contiguous()).transpose()
}

fn move_cache(cache: &Cache, visitor: &mut dyn Visitor) -> Result<Cache> {
    let mut rebuilt = Cache::new(cache.dim(), cache.max_seq_len());
    if let Some(data) = moved(cache.current_data()?, visitor)? {
        rebuilt.append(&data)?;
    }
    Ok(rebuilt)
}

fn move_interleaved(
    cache: &InterleavedKvCache,
    visitor: &mut dyn Visitor,
) -> Result<InterleavedKvCache> {
    let mut rebuilt = InterleavedKvCache::new(cache.head_dim());
    if let Some(data) = moved(cache.kv().cloned(), visitor)? {
        let halves = data.transpose(0, 1)?.unsqueeze(0)?.chunk(2, 3)?;
        rebuilt.append(&halves[0], &halves[1])?;
    }
    Ok(rebuilt)
}

/// Replays appends that end at the same length and write position, then restores the ring's contents.
fn move_rotating(cache: &RotatingCache, visitor: &mut dyn Visitor) -> Result<RotatingCache> {
    let (dim, capacity, offset) = (cache.dim(), cache.max_seq_len(), cache.offset());
    let mut rebuilt = RotatingCache::new(dim, capacity);
    let Some(ring) = moved(cache.all_data().clone(), visitor)? else {
        return Ok(rebuilt);
    };
    let before_offset = cache.current_seq_len() - offset;
    if before_offset > 0 {
        // An append of at least the capacity leaves the write position at 0, and reads only its tail.
        let mut shape = ring.dims().to_vec();
        shape[dim] = before_offset;
        rebuilt.append(&ring.narrow(dim, 0, 1)?.broadcast_as(shape)?)?;
    }
    if offset > 0 {
        rebuilt.append(&ring.narrow(dim, 0, offset)?.contiguous()?)?;
    }
    if let Some(data) = rebuilt.all_data() {
        data.slice_set(&ring, dim, 0)?;
    }
    Ok(rebuilt)
}
