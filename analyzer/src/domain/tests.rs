//! Properties of the merge, on random values.

use proptest::prelude::*;

use super::{Collection, Kind, Language, Layers, Merger, Source, Sources, Value};
use crate::ids::Src;
use crate::report::Location;

type Val = Value<()>;

/// A language with no objects and no borrows.
#[derive(Default)]
struct Toy(Sources);

impl Language for Toy {
    type Ty = ();

    fn sources(&mut self) -> &mut Sources {
        &mut self.0
    }

    fn load(&mut self, value: &Val) -> Val {
        value.clone()
    }

    fn expand(&mut self, _: &Val) -> Option<Val> {
        None
    }

    fn sources_of(&mut self, value: &Val) -> Vec<Src> {
        leaves(value)
    }

    fn common((): &(), (): &()) {}

    fn give_up(&mut self) {
        unreachable!("no value here has a closure")
    }
}

const SOURCES: usize = 6;

/// Sources 1 to 6, of which 4 is on the device of 1, 5 is a global, and 6 is another layer's.
fn toy() -> Toy {
    let (mut toy, new) = (
        Toy::default(),
        Source::new(Kind::Argument, "x".into(), Location::default()),
    );
    let [first, ..] = [(); 3].map(|()| toy.0.add(new.clone()));
    toy.0.alias(new.clone(), first);
    toy.0.add(Source {
        unplaced: Some(first),
        ..new.clone()
    });
    toy.0.add(Source {
        layers: Layers::Other(first),
        ..new
    });
    toy
}

fn leaves(value: &Val) -> Vec<Src> {
    let mut found = Vec::new();
    value.each(&mut |part| found.extend(part.source()));
    found
}

fn tensors(count: usize) -> impl Strategy<Value = Val> {
    let tensor = (1..=SOURCES).prop_map(|at| Val::Tensor(Src::new(at)));
    proptest::collection::vec(tensor, count).prop_map(|all| Val::Tuple(all.into()))
}

fn any_value() -> impl Strategy<Value = Val> {
    let leaf = prop_oneof![
        Just(Val::Never),
        Just(Val::Plain),
        (1..=SOURCES).prop_map(|at| Val::Tensor(Src::new(at)))
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            inner.clone().prop_map(Val::maybe),
            inner
                .clone()
                .prop_map(|element| Val::Many(Collection::List, element.into())),
            proptest::collection::vec(inner, 2..4).prop_map(|members| Val::Tuple(members.into())),
        ]
    })
}

/// For each two tensors of a value, whether they are sure to be on one device.
fn agreements(toy: &Toy, value: &Val) -> Vec<bool> {
    let all = leaves(value);
    (all.iter()
        .flat_map(|one| all.iter().map(|other| toy.0.agree(&[*one, *other]))))
    .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, cases: 1024, ..ProptestConfig::default() })]

    #[test]
    fn two_tensors_agree_after_a_merge_just_when_they_did_on_both_paths(one in tensors(4), other in tensors(4)) {
        let mut toy = toy();
        let paths = agreements(&toy, &one).into_iter().zip(agreements(&toy, &other));
        let on_both: Vec<_> = paths.map(|(one, other)| one && other).collect();
        let merged = Merger::default().merge(&mut toy, &one, &other);
        prop_assert_eq!(agreements(&toy, &merged), on_both);
    }

    #[test]
    fn a_merged_tensor_agrees_with_an_old_one_only_if_both_paths_did(
        one in tensors(1), other in tensors(1), old in 1..=SOURCES
    ) {
        let mut toy = toy();
        let merged = Merger::default().merge(&mut toy, &one, &other);
        let agrees = |value: &Val| toy.0.agree(&[leaves(value)[0], Src::new(old)]);
        prop_assert_eq!(agrees(&merged), agrees(&one) && agrees(&other));
    }

    #[test]
    fn the_elements_of_a_collection_agree_only_if_all_that_went_in_did(one in tensors(1), other in tensors(1)) {
        let mut toy = toy();
        let elements = Merger::spreading().merge(&mut toy, &one, &other);
        prop_assert_eq!(toy.0.agree(&leaves(&elements)), toy.0.agree(&[leaves(&one), leaves(&other)].concat()));
    }

    #[test]
    fn no_merge_loses_a_tensor_or_a_mark_whatever_the_shapes(one in any_value(), other in any_value()) {
        let mut toy = toy();
        let marks = |toy: &Toy, sources: &[Src]| {
            let any = |test: fn(&Source) -> bool| sources.iter().any(|source| test(&toy.0[*source]));
            [any(|_| true), any(|source| source.unplaced.is_some()), any(|source| source.layers != Layers::This)]
        };
        let before = marks(&toy, &[leaves(&one), leaves(&other)].concat());
        let merged = Merger::default().merge(&mut toy, &one, &other);
        prop_assert_eq!(marks(&toy, &leaves(&merged)), before);
    }

    #[test]
    fn tensors_that_were_apart_on_one_path_stay_so_whatever_the_shapes(one in any_value(), other in any_value()) {
        let mut toy = toy();
        let agreed = toy.0.agree(&leaves(&one)) && toy.0.agree(&leaves(&other));
        let merged = Merger::default().merge(&mut toy, &one, &other);
        prop_assert!(agreed || !toy.0.agree(&leaves(&merged)));
    }

    #[test]
    fn a_value_merged_with_itself_is_unchanged(value in any_value()) {
        prop_assert_eq!(Merger::default().merge(&mut toy(), &value, &value), value);
    }

    /// Each turn moves the variables about, and gives one of them a new device.
    #[test]
    fn a_loop_settles_on_a_state_that_covers_every_turn(
        start in tensors(4), moves in proptest::collection::vec(0..5usize, 4)
    ) {
        let mut toy = toy();
        let turn = |toy: &mut Toy, state: &Val| {
            let new = Val::Tensor(toy.0.apart(Src::new(1), |_| {}));
            Val::Tuple(moves.iter().map(|from| state.parts().get(*from).unwrap_or(&new).clone()).collect())
        };
        let (mut head, mut merger, mut is_settled) = (start.clone(), Merger::default(), false);
        for _ in 0..16 {
            let end = turn(&mut toy, &head);
            let next = merger.merge(&mut toy, &head, &end);
            is_settled = next == head && !merger.has_widened;
            (head, merger) = (next, merger.next_turn());
            if is_settled {
                break;
            }
        }
        prop_assert!(is_settled);
        let mut real = start;
        for _ in 0..8 {
            let mut pairs = agreements(&toy, &head).into_iter().zip(agreements(&toy, &real));
            prop_assert!(pairs.all(|(claimed, real)| claimed <= real));
            real = turn(&mut toy, &real);
        }
    }
}
