//! candle-nn's caches and recurrent states.

use candle_core::{Device, Result, StreamTensor, Tensor};
use candle_nn::kv_cache::{
    Cache, ConcatKvCache, IndicesAndMask, InterleavedKvCache, KvCache, RotatingCache,
    RotatingKvCache, ScatteredCacheBuilder, ScatteredKvCache,
};
use candle_nn::rnn::{GRUState, LSTMState};

use super::{duplicate_by_clone, owned_arguments};
use crate::Shardable;
use crate::copies::{is_alone, link, overwrite};
use crate::transfer::copy_to;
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
        move_cache(cache, visitor, |cache| cache.all_data().as_ref(), rebuild_growing)
    };
    RotatingCache: |cache, visitor| cache.all_data() => {
        move_cache(cache, visitor, |cache| cache.all_data().as_ref(), rebuild_rotating)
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
    InterleavedKvCache: |cache, visitor| cache.kv() => move_cache(cache, visitor, |_| None, rebuild_interleaved);
    StreamTensor: |stream, visitor| stream.as_option() => {
        let mut data = std::mem::replace(stream, StreamTensor::empty()).as_option().cloned();
        data.__visit_mut(visitor);
        *stream = data.into();
    };
    LSTMState: |state, visitor| (&state.h, &state.c) => (&mut state.h, &mut state.c).__visit_mut(visitor);
    GRUState: |state, visitor| state.h => visitor.tensor_mut(&mut state.h);
    ScatteredKvCache: |cache, visitor| (cache.k(), cache.v()) => visitor.immovable::<Self>(BUILD_IN_PLACE);
    ScatteredCacheBuilder: |builder, visitor| builder.device() => visitor.immovable::<Self>(BUILD_IN_PLACE);
    IndicesAndMask: |indices, visitor| indices.mask() => visitor.immovable::<Self>(BUILD_IN_PLACE);
}

/// Replaces a cache by one that `rebuild` makes on the visitor's device. If a clone of the cache or a view of its
/// buffer is left, the two buffers are one value.
fn move_cache<C>(
    cache: &mut C,
    visitor: &mut dyn Visitor,
    buffer_of: fn(&C) -> Option<&Tensor>,
    rebuild: fn(&C, &Device) -> Result<C>,
) {
    let Some(device) = visitor.destination() else {
        return;
    };
    let rebuilt = rebuild(cache, &device).and_then(|rebuilt| {
        if let (Some(old), Some(new)) = (buffer_of(cache), buffer_of(&rebuilt))
            && !is_alone(old)
        {
            overwrite(new, old)?;
            link(old, new, "the buffer of a cache");
        }
        Ok(rebuilt)
    });
    visitor.store(cache, rebuilt);
}

fn moved(data: Option<&Tensor>, device: &Device) -> Result<Option<Tensor>> {
    data.map(|data| copy_to(data, device)?.contiguous())
        .transpose()
}

fn rebuild_growing(cache: &Cache, device: &Device) -> Result<Cache> {
    // This keeps its room, and the step by which it grows.
    let mut rebuilt = cache.clone();
    rebuilt.reset();
    if let Some(data) = moved(cache.current_data()?.as_ref(), device)? {
        rebuilt.append(&data)?;
    }
    Ok(rebuilt)
}

fn rebuild_interleaved(cache: &InterleavedKvCache, device: &Device) -> Result<InterleavedKvCache> {
    let mut rebuilt = InterleavedKvCache::new(cache.head_dim());
    if let Some(data) = moved(cache.kv(), device)? {
        let halves = data.transpose(0, 1)?.unsqueeze(0)?.chunk(2, 3)?;
        rebuilt.append(&halves[0], &halves[1])?;
    }
    Ok(rebuilt)
}

/// Replays appends that end at the same length and write position, then restores the ring's contents.
fn rebuild_rotating(cache: &RotatingCache, device: &Device) -> Result<RotatingCache> {
    let (dim, capacity, offset) = (cache.dim(), cache.max_seq_len(), cache.offset());
    let mut rebuilt = RotatingCache::new(dim, capacity);
    let Some(ring) = moved(cache.all_data().as_ref(), device)? else {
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
