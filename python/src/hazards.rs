//! What a device map must keep together, for a model that was really built and has no bridges.

use std::collections::BTreeSet;
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use shardable_analyzer::report::Location;

use crate::models::Survey;
use crate::program::classes::Class;
use crate::program::members::Member;
use crate::program::{Program, Symbol};
use crate::run::meetings::{self, Site, Step};
use crate::{Project, leak, syntax, with_deep_stack};

/// The model, or one of the models inside it.
pub struct Model {
    /// Its path, which is empty for the outermost.
    pub name: String,
    /// The name of its class.
    pub class: String,
    /// The file that defines that class.
    pub file: PathBuf,
}

/// A place in the code that may fail if its units are on different GPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hazard {
    /// The file of the join.
    pub file: PathBuf,
    /// Its line there.
    pub line: usize,
    /// The child whose code could not be read, if that is the hazard. The line is then that of its parent's class.
    pub unread: Option<String>,
    /// It is sure not to fail if each of these is on one GPU.
    pub groups: Vec<Group>,
    /// The least that it takes, which is enough if every list is run to its end and only its last result is used.
    pub least: Vec<Group>,
}

/// Units that belong together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Their positions. The first unit stands for the inputs too.
    pub units: Vec<usize>,
    /// The module that they make up, if it needs a hook of its own.
    pub module: Option<String>,
}

/// The hazards of the first of `models`, or `None` if its `forward` cannot be followed. `units` are the name and the
/// class of each part that a map places.
pub fn find(
    models: &[Model],
    units: &[(&str, &str)],
    libraries: &[PathBuf],
) -> Option<Vec<Hazard>> {
    let files = BTreeSet::from_iter(models.iter().map(|model| &model.file));
    let project = Project::new(files.into_iter().filter(|it| it.is_file()).cloned());
    let project = libraries.iter().cloned().fold(project, Project::library);
    with_deep_stack(|| hazards(&project.program(), models, &Units(units)))
}

fn class_of(program: &Program, model: &Model) -> Option<&'static Class> {
    let path = syntax::canonical(&model.file);
    let mut modules = program.modules().into_iter();
    let module = modules.find(|it| syntax::canonical(&it.file.path) == path)?;
    match program.lookup(module, &model.class)? {
        Symbol::Class(class) => Some(class),
        _ => None,
    }
}

fn hazards(program: &Program, models: &[Model], units: &Units) -> Option<Vec<Hazard>> {
    let root = class_of(program, models.first()?)?;
    let built = (models.iter()).filter_map(|it| Some((&*it.name, class_of(program, it)?)));
    let built: Vec<_> = built.collect();
    let children: HashMap<_, _> = (built.iter())
        .map(|&(name, class)| (name, leak(Member::Module(class))))
        .collect();

    let survey = Survey::of(program);
    let is_built = |class| built.iter().any(|(_, it)| *it == class);
    let inferred = (survey.models.iter().filter(|it| is_built(it.class)))
        .flat_map(|model| model.inferred.iter().map(|class| class.name()));
    let of_units = units
        .0
        .iter()
        .map(|(_, class)| leak(class.to_string()).as_str());
    let whole: HashSet<_> = inferred.chain(of_units).collect();
    let meetings = meetings::of(program, root, &whole, &children).filter(|it| !it.is_incomplete)?;

    let mut hazards: Vec<Hazard> = Vec::new();
    let mut add = |at: Location, unread: Option<String>, groups: Vec<Group>, least: Vec<Group>| {
        let file = program.module(at.file).file;
        let hazard = Hazard {
            file: file.path.clone(),
            line: 1 + file.text[..at.start].matches('\n').count(),
            unread,
            groups,
            least,
        };
        if !hazard.groups.is_empty() && !hazards.contains(&hazard) {
            hazards.push(hazard);
        }
    };
    for (path, class) in &meetings.whole {
        let mut outcomes = survey.outcomes().filter(|(it, _)| Some(*it) == *class);
        let join = outcomes.find_map(|(_, outcome)| outcome.joins.first());
        let at = join.map_or(class.unwrap_or(root).location(), |it| it.join.location);
        add(at, None, units.each_whole(path), Vec::new());
    }
    for (at, sides) in &meetings.joins {
        let [groups, least] =
            [false, true].map(|is_least| Vec::from_iter(units.met(sides, is_least)));
        add(*at, None, groups, least);
    }
    for (path, at) in &meetings.unseen {
        for group in units.each_whole(path) {
            add(*at, group.module.clone(), vec![group], Vec::new());
        }
    }
    Some(hazards)
}

struct Units<'a>(&'a [(&'a str, &'a str)]);

/// What is left of `name` below `module`, if it is that module or is inside it.
fn below<'n>(name: &'n str, module: &str) -> Option<&'n str> {
    match name.strip_prefix(module)? {
        rest if module.is_empty() || rest.is_empty() => Some(rest),
        rest => rest.strip_prefix('.'),
    }
}

impl Units<'_> {
    /// The units that a module is made of, or the one that it is in.
    fn of(&self, module: &str) -> Vec<usize> {
        let overlaps = |name| below(name, module).or(below(module, name)).is_some();
        (0..self.0.len())
            .filter(|&at| overlaps(self.0[at].0))
            .collect()
    }

    /// The real modules that a path stands for. With `is_least`, any element is the last.
    fn modules(&self, path: &[Step], is_least: bool) -> Vec<String> {
        let children = |module: String, step: &Step| {
            if self.0.iter().any(|(name, _)| *name == module) {
                return vec![module];
            }
            let inner = self.0.iter().filter_map(|(name, _)| below(name, &module));
            let mut names: Vec<&str> = inner.filter_map(|rest| rest.split('.').next()).collect();
            let mut seen = HashSet::default();
            names.retain(|name| seen.insert(*name));
            names.sort_by_key(|name| name.parse::<usize>().ok());
            let count = names.len() as i64;
            let is_meant = |&(at, name): &(i64, &str)| match step {
                Step::Name(wanted) => name == wanted,
                Step::Index(index) => at == *index || at == count + index,
                Step::Any => !is_least || at == count - 1,
            };
            let dot = if module.is_empty() { "" } else { "." };
            let meant = (0..).zip(names).filter(is_meant);
            meant
                .map(|(_, name)| format!("{module}{dot}{name}"))
                .collect()
        };
        path.iter().fold(vec![String::new()], |modules, step| {
            modules
                .into_iter()
                .flat_map(|it| children(it, step))
                .collect()
        })
    }

    /// A group for each module at this path, or in the same lists, that is not a unit already.
    fn each_whole(&self, path: &[Step]) -> Vec<Group> {
        let in_any = |step: &Step| match step {
            Step::Index(_) => Step::Any,
            other => other.clone(),
        };
        let modules = self.modules(&Vec::from_iter(path.iter().map(in_any)), false);
        let group = |module: String| Group {
            units: self.of(&module),
            module: Some(module),
        };
        let groups = modules.into_iter().map(group);
        groups.filter(|it| it.units.len() > 1).collect()
    }

    /// The units that meet in a join. There are none if the model was built without all but one of its sides.
    fn met(&self, sides: &[Vec<Site>], is_least: bool) -> Option<Group> {
        let at = |site: &Site| match site {
            Site::Inputs => vec![0],
            Site::Module(path) => {
                let modules = self.modules(path, is_least);
                let mut units: Vec<_> = modules.iter().flat_map(|it| self.of(it)).collect();
                units.split_off(if is_least {
                    units.len().saturating_sub(1)
                } else {
                    0
                })
            }
        };
        let sides = sides
            .iter()
            .map(|side| Vec::from_iter(side.iter().flat_map(at)));
        let sides: Vec<_> = sides.filter(|side| !side.is_empty()).collect();
        let units = Vec::from_iter(BTreeSet::from_iter(sides.iter().flatten().copied()));
        (sides.len() > 1 && units.len() > 1).then_some(Group {
            units,
            module: None,
        })
    }
}
