//! Puts units in the order of their calls, which `#[shardable]` recorded for each split type.

use std::collections::HashMap;

use super::parts::Part;
use super::walk::{PathSegment, dotted};
use crate::uses::{Method, UseKind, methods_of};

type Path = &'static [&'static str];

/// The first use of a child in a method, and the loop that it is in.
#[derive(Clone, Copy)]
struct Turn {
    path: Path,
    in_loop: Option<(&'static str, usize)>,
}

pub(crate) fn order_of(parts: Vec<Part>) -> Vec<Part> {
    let mut sorted = Vec::with_capacity(parts.len());
    sort_under(parts, 0, &mut sorted);
    sorted
}

/// Sorts parts that have their first `depth` steps in common.
fn sort_under(mut parts: Vec<Part>, depth: usize, sorted: &mut Vec<Part>) {
    let Some(&PathSegment::Owner(owner)) = parts.first().and_then(|first| first.steps.get(depth))
    else {
        return sorted.append(&mut parts);
    };
    let fields: Vec<Vec<_>> = parts
        .iter()
        .map(|part| {
            part.steps[depth..]
                .iter()
                .filter_map(PathSegment::field_name)
                .collect()
        })
        .collect();
    let turns = turns(owner, &fields);
    let mut keyed = Vec::new();
    let mut key = (0, 0, 0);
    for (part, fields) in parts.into_iter().zip(&fields) {
        // A part that no method mentions stays behind the one that is declared before it.
        if let Some(turn) = turns.iter().position(|turn| overlaps(turn.path, fields)) {
            // Lists that one loop walks together take turns, element by element.
            let same_loop =
                |other: &&Turn| other.in_loop.is_some() && other.in_loop == turns[turn].in_loop;
            let first = turn - turns[..turn].iter().rev().take_while(same_loop).count();
            // A list inside a split child is for that child to order.
            let mut own_steps = part.steps[depth + 1..]
                .iter()
                .take_while(|step| !matches!(step, PathSegment::Owner(_)));
            let element = own_steps.find_map(|step| {
                if let PathSegment::Item(at) = step {
                    Some(at.index)
                } else {
                    None
                }
            });
            key = (first + 1, element.unwrap_or(0), turn);
        }
        keyed.push((key, part));
    }
    keyed.sort_by_key(|(key, _)| *key);

    let child_of = |part: &Part| {
        let nested = part.steps[depth + 1..]
            .iter()
            .position(|step| matches!(step, PathSegment::Owner(_)));
        let end = nested.map_or(part.steps.len(), |nested| depth + 1 + nested);
        (end, dotted(&part.steps[..end]))
    };
    let mut keyed = keyed.into_iter().peekable();
    while let Some((key, part)) = keyed.next() {
        let child = child_of(&part);
        let mut run = vec![part];
        while let Some((_, next)) =
            keyed.next_if(|(other, next)| *other == key && child_of(next) == child)
        {
            run.push(next);
        }
        sort_under(run, child.0, sorted);
    }
}

fn overlaps(path: Path, fields: &[&str]) -> bool {
    !path.is_empty() && !fields.is_empty() && path.iter().zip(fields).all(|(a, b)| a == b)
}

/// One order of the children that agrees with as many methods as it can, the longest first.
fn turns(owner: &str, fields: &[Vec<&str>]) -> Vec<Turn> {
    let methods = methods_of(owner);
    let mut declared = HashMap::new();
    let mut declared_at = |path: Path| {
        *declared
            .entry(path)
            .or_insert_with(|| fields.iter().position(|fields| overlaps(path, fields)))
    };
    let is_called = |path: Path| {
        let mut uses = methods.iter().flat_map(|method| method.uses);
        uses.any(|used| used.kind == UseKind::Call && overlaps(used.path, path))
    };
    let mut sequences = Vec::new();
    for method in &methods {
        let mut sequence = Vec::new();
        inline(
            method,
            &methods,
            None,
            &mut Vec::new(),
            &mut |turn, kind| {
                let counts =
                    kind == UseKind::Call || (kind != UseKind::Signal && !is_called(turn.path));
                if counts
                    && declared_at(turn.path).is_some()
                    && sequence.iter().all(|seen: &Turn| seen.path != turn.path)
                {
                    sequence.push(turn);
                }
            },
        );
        sequences.push(sequence);
    }
    sequences.sort_by_key(|sequence| std::cmp::Reverse(sequence.len()));

    let mut waiting: Vec<Turn> = Vec::new();
    let mut edges = Vec::new();
    for sequence in &sequences {
        for turn in sequence {
            if waiting.iter().all(|known| known.path != turn.path) {
                waiting.push(*turn);
            }
        }
        for pair in sequence.windows(2) {
            if !reaches(&edges, pair[1].path, pair[0].path) {
                edges.push((pair[0].path, pair[1].path));
            }
        }
    }
    waiting.sort_by_key(|turn| declared_at(turn.path));
    let mut order = Vec::new();
    while let Some(next) = waiting
        .iter()
        .position(|turn| edges.iter().all(|(_, after)| *after != turn.path))
    {
        let turn = waiting.remove(next);
        edges.retain(|(before, _)| *before != turn.path);
        order.push(turn);
    }
    order
}

/// Reports the uses of a method, and those of the methods that it calls, each method once.
fn inline(
    method: &Method,
    methods: &[&Method],
    outer_loop: Option<(&'static str, usize)>,
    seen: &mut Vec<&'static str>,
    report: &mut dyn FnMut(Turn, UseKind),
) {
    for used in method.uses {
        let in_loop = (used.in_loop > 0)
            .then_some((method.name, used.in_loop))
            .or(outer_loop);
        match (used.kind, used.path) {
            (UseKind::Method, [name]) if !seen.contains(name) => {
                seen.push(name);
                for callee in methods.iter().filter(|callee| callee.name == *name) {
                    inline(callee, methods, in_loop, seen, report);
                }
            }
            (UseKind::Method, _) => {}
            (kind, path) => report(Turn { path, in_loop }, kind),
        }
    }
}

fn reaches(edges: &[(Path, Path)], from: Path, to: Path) -> bool {
    let mut reached = vec![from];
    while let Some((_, next)) = edges
        .iter()
        .find(|(before, after)| reached.contains(before) && !reached.contains(after))
    {
        reached.push(next);
    }
    reached.contains(&to)
}
