use candle_core::{DType, Device, Result, Tensor, Var};

use super::{Absent, Watch, has_no_clone, is_sole_owner, storage_address, stored_elements};

fn ramp() -> Tensor {
    Tensor::new(&[[1f32, 2.], [3., 4.]], &Device::Cpu).unwrap()
}

fn absent() -> (Tensor, Absent) {
    Absent::new(&[2, 2], DType::F32, &Device::Cpu).unwrap()
}

#[test]
fn the_clones_and_views_of_a_tensor_can_be_counted() {
    let tensor = ramp();
    let clone = tensor.clone();
    assert!(!has_no_clone(&tensor));
    drop(clone);
    let view = tensor.t().unwrap();
    assert!(has_no_clone(&tensor) && !is_sole_owner(&tensor));
    drop(view);
    assert!(is_sole_owner(&tensor));
}

#[test]
fn views_share_a_storage_and_keep_it_alive() {
    let tensor = ramp();
    assert_eq!(
        storage_address(&tensor),
        storage_address(&tensor.t().unwrap())
    );
    assert_eq!(stored_elements(&tensor.get(1).unwrap()), Some(4));

    let (tensor, absent) = absent();
    let view = tensor.t().and_then(|view| view.narrow(0, 1, 1)).unwrap();
    drop(tensor);
    assert!(absent.is_alive() && !absent.is_awaited());
    drop(view);
    assert!(!absent.is_alive());
}

#[test]
fn every_watch_sees_each_kind_of_write_and_no_read() {
    type Write = fn(&Var) -> Result<()>;
    let writes: [Write; 4] = [
        |target| target.slice_set(&ramp(), 0, 0),
        |target| target.get(1)?.zero_set(),
        |target| {
            target.scatter_set(
                &Tensor::zeros((2, 2), DType::U32, &Device::Cpu)?,
                &ramp(),
                0,
            )
        },
        |target| target.set(&ramp()),
    ];
    for write in writes {
        let target = Var::from_tensor(&ramp()).unwrap();
        let first = Watch::new(&target);
        target.matmul(&target).unwrap().to_vec2::<f32>().unwrap();
        let second = Watch::new(&target);
        assert!(!first.is_written() && !second.is_written());
        write(&target).unwrap();
        assert!(second.is_written());
        let later = Watch::new(&target);
        assert!(first.is_written() && !later.is_written());
    }
}

#[test]
fn a_reader_waits_for_the_values_of_an_absent_tensor() {
    let (tensor, absent) = absent();
    let view = tensor.t().unwrap();
    let reader = std::thread::spawn(move || view.to_vec2::<f32>().unwrap());
    while !absent.is_awaited() {
        std::thread::yield_now();
    }
    let mut present = absent.fill(Some(ramp()));
    assert_eq!(reader.join().unwrap(), [[1., 3.], [2., 4.]]);
    assert!(!present.withdraw().unwrap().is_changed);
}

#[test]
fn a_writer_that_waited_is_noticed() {
    let (tensor, absent) = absent();
    let row = tensor.get(0).unwrap();
    let writer = std::thread::spawn(move || row.zero_set().unwrap());
    while !absent.is_awaited() {
        std::thread::yield_now();
    }
    let mut present = absent.fill(Some(ramp()));
    writer.join().unwrap();
    let withdrawn = present.withdraw().unwrap();
    assert!(withdrawn.is_changed);
    assert_eq!(
        withdrawn.values.unwrap().to_vec2::<f32>().unwrap(),
        [[0., 0.], [3., 4.]]
    );
}

#[test]
fn values_are_not_withdrawn_while_they_are_read() {
    let (tensor, absent) = absent();
    let mut present = absent.fill(Some(ramp()));
    let reading = tensor.storage_and_layout();
    assert!(present.withdraw().is_none());
    drop(reading);
    assert!(
        present
            .withdraw()
            .is_some_and(|withdrawn| !withdrawn.is_changed && !withdrawn.absent.is_awaited())
    );
}

#[test]
fn a_write_is_remembered_when_a_reader_holds_up_the_withdrawal() {
    let (tensor, absent) = absent();
    let mut present = absent.fill(Some(ramp()));
    tensor.zero_set().unwrap();
    let reading = tensor.storage_and_layout();
    assert!(present.withdraw().is_none());
    drop(reading);
    assert!(present.withdraw().unwrap().is_changed);
}

#[test]
fn a_tensor_that_never_gets_its_values_is_refused() {
    let (tensor, absent) = absent();
    drop(absent);
    let index = Tensor::new(&[1u32], &Device::Cpu).unwrap();
    let outcomes = [
        tensor.exp(),
        tensor.matmul(&ramp()),
        &tensor + &tensor,
        tensor.sum_all(),
        tensor.to_dtype(DType::F16),
        tensor.index_select(&index, 0),
        Tensor::cat(&[&ramp(), &tensor], 0),
    ];
    assert!(outcomes.iter().all(Result::is_err), "{outcomes:?}");
    assert!(tensor.to_vec2::<f32>().is_err());
}
