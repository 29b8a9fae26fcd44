//! Tests the links between GPUs, and turns peer access on where it works.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use candle_core::{Device, DeviceLocation, Result, Tensor};

use super::direct::copy;
use crate::hardware::{fresh_number, set_peer_access};
use crate::sync::lock;

/// For each direction that has been tested, by the numbers of its source and its target.
static LINKS: Mutex<BTreeMap<[usize; 2], Link>> = Mutex::new(BTreeMap::new());

struct Link {
    is_sound: bool,
    users: Weak<()>,
}

/// Marks links as in use. They are not tested again meanwhile, since a test may turn on peer access that is faulty.
pub(crate) struct Links {
    _in_use: Vec<Arc<()>>,
}

fn ends(source: &Device, target: &Device) -> [usize; 2] {
    [source, target].map(|gpu| match gpu.location() {
        DeviceLocation::Cuda { gpu_id } => gpu_id,
        _ => usize::MAX,
    })
}

pub(super) fn is_sound(source: &Device, target: &Device) -> bool {
    lock(&LINKS)
        .get(&ends(source, target))
        .is_none_or(|link| link.is_sound)
}

/// Finds the best way between each two of these GPUs: with peer access, without it, or else through the host.
pub(crate) fn connect(gpus: &[Device]) -> Result<Links> {
    let (mut links, mut in_use) = (lock(&LINKS), Vec::new());
    for (at, one) in gpus.iter().enumerate() {
        for other in &gpus[..at] {
            if let Some(users) = links
                .get(&ends(one, other))
                .and_then(|link| link.users.upgrade())
            {
                in_use.push(users);
                continue;
            }
            let directions = [(one, other), (other, one)];
            let set_access =
                |is_on| directions.map(|(gpu, peer)| set_peer_access(gpu, peer, is_on).is_ok());
            let test = || Ok::<_, candle_core::Error>([carries(one, other)?, carries(other, one)?]);
            let mut are_sound = [true; 2];
            if set_access(true) != [true; 2] || test()? != [true; 2] {
                set_access(false);
                are_sound = test()?;
            }
            let users = Arc::new(());
            for ((source, target), is_sound) in directions.into_iter().zip(are_sound) {
                let users = Arc::downgrade(&users);
                links.insert(ends(source, target), Link { is_sound, users });
            }
            in_use.push(users);
        }
    }
    Ok(Links { _in_use: in_use })
}

/// Whether a direct copy delivers a known pattern.
fn carries(source: &Device, target: &Device) -> Result<bool> {
    let salt = fresh_number() as u32;
    let pattern: Vec<u32> = (0..64)
        .map(|word| salt.wrapping_add(word).wrapping_mul(0x9E37_79B9))
        .collect();
    let received = copy(&Tensor::new(pattern.as_slice(), source)?, target, None)
        .and_then(|copy| copy.to_vec1::<u32>());
    Ok(received.is_ok_and(|received| received == pattern))
}
