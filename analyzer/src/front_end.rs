//! What a front end for another language uses: the domain's sources, merges and joins, and ways to make reports.

use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;

use crate::attrs::Declaration;
use crate::domain::{self, Cause, Kind, Merger, Operation, Sources};
use crate::fix::{Change, Fix, Note};
use crate::ids::Src;
use crate::project::Analysis;
pub use crate::project::threads::{in_parallel, on_threads};
pub use crate::report::Purpose;
use crate::report::{
    Field, Finding, Join, JoinKind, Level, Lint, ListCheck, Location, Operand, OriginKind, Root,
    Shape, SourceFile, Type, Unknown, Verdict,
};

/// A name for a device, within one [`Trace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source(Src);

impl Source {
    /// The CPU.
    pub const HOST: Self = Self(domain::HOST);
}

/// The sources of one evaluation.
#[derive(Default)]
pub struct Trace(Sources);

/// One meeting of two paths. Sources that shared a device on both still do after it.
#[derive(Default)]
pub struct Merge(Merger);

impl Trace {
    /// A source on the device of `beside`, or on one of its own. `inputs` are what its value was computed from.
    pub fn add(
        &mut self,
        kind: OriginKind,
        (label, location): (Rc<str>, Location),
        beside: Option<Source>,
        inputs: &[Source],
    ) -> Source {
        let kind = match kind {
            OriginKind::Argument => Kind::Argument,
            OriginKind::Output => Kind::Output,
            OriginKind::Parameter => Kind::Parameter,
            OriginKind::Weight => Kind::Weight,
            OriginKind::State => Kind::Stored,
            OriginKind::Device => Kind::StoredDevice,
            OriginKind::Child => Kind::Child,
            OriginKind::Bridge => Kind::Bridged,
            OriginKind::Host => Kind::Host,
            OriginKind::Unknown => Kind::Unknown,
        };
        let mut source = domain::Source::new(kind, label, location);
        source.projected = kind == Kind::Output;
        source.inputs = inputs.iter().map(|input| input.0).collect();
        Source(match beside {
            Some(other) => self.0.alias(source, other.0),
            None => self.0.add(source),
        })
    }

    /// Whether two sources are sure to be on one device.
    pub fn agree(&self, one: Source, other: Source) -> bool {
        self.0.agree(&[one.0, other.0])
    }

    /// The source that is `one` on the first path and `other` on the second.
    pub fn merge(&mut self, merge: &mut Merge, one: Source, other: Source) -> Source {
        match self.agree(one, other) {
            true => one,
            false => Source(merge.0.sources(&mut self.0, one.0, other.0)),
        }
    }

    /// The first source on each device that `source` may be on, with its name and what it was computed from.
    pub fn devices(&self, source: Source) -> Vec<(Source, Rc<str>, Vec<Source>)> {
        let (mut pending, mut seen, mut found) = (vec![source.0], HashSet::new(), Vec::new());
        while let Some(next) = pending.pop() {
            let device = self.0.device(next);
            let first = &self.0[device];
            match first.kind {
                _ if !seen.insert(device) => {}
                // A merge with a child or its weight keeps that kind.
                Kind::Merge | Kind::Child | Kind::Weight if !first.inputs.is_empty() => {
                    pending.extend(&first.inputs)
                }
                _ => {
                    let inputs = first.inputs.iter().copied().map(Source).collect();
                    found.push((Source(device), first.label.clone(), inputs));
                }
            }
        }
        found
    }

    /// The operand of highest rank should stay where it is.
    pub fn rank(&self, source: Source) -> impl Ord + use<> {
        self.0.rank(source.0)
    }

    /// The report of operands that do not agree. With no `purpose`, the operation's code could not be seen.
    pub fn join(
        &self,
        (operation, purpose): (&str, Option<Purpose>),
        (method, location): (&str, Location),
        inner: Option<Location>,
        operands: &[(Location, Source)],
    ) -> Join {
        let sources: Vec<Src> = operands.iter().map(|(_, source)| source.0).collect();
        let meeting = match purpose {
            Some(purpose) => Operation::computing(operation, purpose),
            None => Operation::new(operation, Cause::Unknown),
        };
        let operand = |&(location, Source(source)): &(Location, Source)| Operand {
            location,
            shape: Shape::Tensor,
            origins: self.0.origins(&[source]),
            device: Some(self.0.device(source)),
            is_untyped: false,
            shows_device: false,
            is_opaque: false,
        };
        Join {
            kind: self.0.classify(meeting, &sources),
            method: method.into(),
            inner,
            operands: operands.iter().map(operand).collect(),
            purpose: meeting.purpose,
            ..Join::unseen(operation, location)
        }
    }
}

/// A lint of the front end's own.
pub const fn lint(
    name: &'static str,
    level: Level,
    summary: &'static str,
    explanation: &'static str,
) -> Lint {
    Lint {
        name,
        level,
        summary,
        explanation,
    }
}

/// A file that was read.
pub fn file(path: PathBuf, text: String, is_reported: bool) -> SourceFile {
    SourceFile {
        is_reported,
        ..SourceFile::new(path, text)
    }
}

/// A class with its verdict. `stack` names the attribute that holds its layers, if it must stay cut.
pub fn class(name: &str, location: Location, mut joins: Vec<Join>, stack: Option<&str>) -> Type {
    domain::group_attention(&mut joins.iter_mut().collect::<Vec<_>>());
    let inferred = match joins.iter().map(|join| join.kind).min() {
        _ if stack.is_some() => Some(Declaration::Split),
        Some(JoinKind::Attention) => Some(Declaration::Attention),
        Some(JoinKind::Residual) => Some(Declaration::Residual),
        kind => kind.map(|_| Declaration::NoSplit),
    };
    let field = |name: &str| Field {
        name: name.into(),
        location,
        type_location: location,
        types: Vec::new(),
        skip: false,
        allows_apart: false,
        is_experts: false,
    };
    Type {
        name: name.into(),
        location,
        is_shardable: true,
        holds_tensors: true,
        is_analysed: true,
        has_weights: true,
        declared: Vec::new(),
        inferred: inferred.into_iter().collect(),
        verdict: Verdict::of(&joins, stack.is_some()),
        joins,
        stack: stack.map(|_| 0),
        fields: stack.map(field).into_iter().collect(),
        impls: Vec::new(),
    }
}

/// A model whose list is declared as names. Types are named by their positions.
pub fn root(ty: usize, no_split_modules: Vec<usize>, list: ListCheck) -> Root {
    let mut bridged: Vec<usize> = list.bridges.iter().map(|(ty, _)| *ty).collect();
    bridged.dedup();
    Root {
        ty,
        no_split_modules,
        bridged,
        list: Some(list),
    }
}

/// The whole result.
pub fn analysis(
    files: Vec<SourceFile>,
    types: Vec<Type>,
    roots: Vec<Root>,
    findings: Vec<Finding>,
    unknowns: impl Iterator<Item = (Location, String)>,
) -> Analysis {
    let unknowns = unknowns
        .map(|(location, name)| Unknown { location, name })
        .collect();
    Analysis {
        files,
        types,
        roots,
        findings,
        unknowns,
    }
}

/// A fix, from each file's path, old text and new text, and each note's path, line, message and need for action.
pub fn fix(
    changes: impl Iterator<Item = (PathBuf, String, String)>,
    notes: impl Iterator<Item = (PathBuf, usize, String, bool)>,
) -> Fix {
    Fix {
        changes: changes
            .map(|(path, before, after)| Change {
                path,
                before,
                after,
                optional: None,
            })
            .collect(),
        notes: notes
            .map(|(path, line, message, needs_action)| Note {
                path,
                line,
                message,
                needs_action,
            })
            .collect(),
        models: Vec::new(),
    }
}
