//! What a device map must keep together, for a model that was really built and has no bridges.

use std::collections::BTreeSet;
use std::path::PathBuf;

use foldhash::HashSet;
use shardable_analyzer::report::Location;

use crate::program::{Class, Member, Program, Symbol};
use crate::run::Built;
use crate::run::meetings::{self, Site, Step};
use crate::syntax::{self, leak, with_deep_stack};

/// The model, or one of the models inside it.
#[derive(Clone)]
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
    /// The child or the call whose code could not be read, if that is the hazard.
    pub unread: Option<String>,
    /// It does not fail if each of these is on one GPU.
    pub groups: Vec<Group>,
    /// The least that it takes, which is enough if every list is run to its end and only its last result is used.
    pub least: Vec<Group>,
}

/// The positions of some units, in order. The first unit of the model stands for the inputs too.
pub type Group = Vec<usize>;

/// The hazards of the first of `models`, or `None` if its `forward` cannot be followed. `units` are the paths of the
/// parts that a map places.
pub fn find(models: &[Model], units: &[&str], libraries: &[PathBuf]) -> Option<Vec<Hazard>> {
    let files = models.iter().map(|model| &model.file);
    let files = Vec::from_iter(files.filter(|it| it.is_file()).cloned());
    with_deep_stack(|| {
        hazards(
            &Program::new(syntax::read_all(&files), libraries),
            models,
            units,
        )
    })
}

/// The models and the units as seen from an inner model that holds every unit, as the one in PEFT's wrapper does.
fn unwrapped<'a>(models: &[Model], units: &[&'a str]) -> Option<(Vec<Model>, Vec<&'a str>)> {
    let wrapped = &models.get(1)?.name;
    let inner = |model: &Model| {
        let name = below(&model.name, wrapped)?.into();
        Some(Model {
            name,
            ..model.clone()
        })
    };
    let units: Option<_> = units.iter().map(|name| below(name, wrapped)).collect();
    Some((models[1..].iter().filter_map(inner).collect(), units?))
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

fn hazards<'a>(program: &Program, models: &[Model], names: &[&'a str]) -> Option<Vec<Hazard>> {
    let root = class_of(program, models.first()?)?;
    let child = |model| Some(leak(Member::Module(class_of(program, model)?)));
    let ancestors = |name: &'a str| {
        let dots = name.match_indices('.');
        dots.map(|(end, _)| name[..end].split('.').collect())
    };
    let built = Built {
        children: (models.iter())
            .filter_map(|it| Some((&*it.name, child(it)?)))
            .collect(),
        cut: names.iter().copied().flat_map(ancestors).collect(),
        met: Vec::new(),
    };
    let meetings = meetings::of(program, root, built)?;
    let mut units = Units { names, used: None };
    let used = meetings
        .used
        .iter()
        .flat_map(|path| units.modules("", path, false));
    let used: HashSet<String> = used.collect();
    if !names.iter().any(|name| used.contains(*name))
        && let Some((models, names)) = unwrapped(models, names)
    {
        return hazards(program, &models, &names);
    }
    let is_all_seen = names.iter().all(|name| used.contains(*name));
    units.used = Some(used);

    let mut found: Vec<Hazard> = Vec::new();
    let mut add = |at: Location, unread: Option<String>, groups: Vec<Group>, least: Vec<Group>| {
        let (file, line) = program.line(at);
        let hazard = Hazard {
            file,
            line,
            unread,
            groups,
            least,
        };
        if !hazard.groups.is_empty() && !found.contains(&hazard) {
            found.push(hazard);
        }
    };
    for (at, sides) in &meetings.joins {
        add(*at, None, units.met(sides, false), units.met(sides, true));
    }
    for (path, at) in &meetings.unseen {
        for module in units.modules("", path, false) {
            let mut group = units.of(&module);
            if group.len() > 1 {
                // Nothing moves a cut module's arguments, which are likely to come from the unit before it.
                group.splice(..0, group[0].checked_sub(1));
                add(*at, Some(module), vec![group], Vec::new());
            }
        }
    }
    // What was not resolved may be any unit whose use was not seen.
    for (at, name) in meetings.unresolved.iter().filter(|_| !is_all_seen) {
        add(*at, Some(name.to_string()), vec![units.of("")], Vec::new());
    }
    Some(found)
}

struct Units<'a> {
    names: &'a [&'a str],
    /// The modules that the code reaches by their own names, once those are known.
    used: Option<HashSet<String>>,
}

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
        (0..self.names.len())
            .filter(|&at| overlaps(self.names[at]))
            .collect()
    }

    /// The real modules that a path from `from` stands for. With `is_least`, any element is the last.
    fn modules(&self, from: &str, path: &[Step], is_least: bool) -> Vec<String> {
        let Some((mut step, mut rest)) = path.split_first().filter(|_| !self.names.contains(&from))
        else {
            return vec![from.into()];
        };
        let inner = self.names.iter().filter_map(|name| below(name, from));
        let mut names: Vec<&str> = inner.filter_map(|rest| rest.split('.').next()).collect();
        let mut seen = HashSet::default();
        names.retain(|name| seen.insert(*name));
        names.sort_by_key(|name| name.parse::<usize>().ok());
        let dot = if from.is_empty() { "" } else { "." };
        let child = |name: &str| format!("{from}{dot}{name}");
        // A plain list may hold children that were registered under other names.
        if let (Step::Name(list), [Step::Any | Step::Index(_), ..], Some(used)) =
            (step, rest, &self.used)
            && !names.contains(&&**list)
        {
            names.retain(|name| !used.contains(&child(name)));
            (step, rest) = (&rest[0], &rest[1..]);
        }
        // A counter that the code keeps itself is followed only for a loop's first turns, and stands for the rest too.
        let is_unused = |name: &&str| {
            self.used
                .as_ref()
                .is_some_and(|it| !it.contains(&child(name)))
        };
        if matches!(step, Step::Index(0..)) && !is_least && names.iter().any(is_unused) {
            step = &Step::Any;
        }
        let count = names.len() as i64;
        let is_meant = |&(at, name): &(i64, &str)| match step {
            Step::Name(wanted) => name == wanted,
            Step::Index(index) => at == *index || at == count + index,
            Step::Any => !is_least || at == count - 1,
        };
        let meant = (0..).zip(names).filter(is_meant);
        meant
            .flat_map(|(_, name)| self.modules(&child(name), rest, is_least))
            .collect()
    }

    /// The units that meet in a join. If all its sides are in one element of a list, each element has a group.
    fn met(&self, sides: &[Vec<Site>], is_least: bool) -> Vec<Group> {
        let paths = sides.iter().flatten().map(|site| match site {
            Site::Inputs => &[][..],
            Site::Module(path) => path,
        });
        let common = paths.reduce(|common, path| {
            let same = common.iter().zip(path).take_while(|(a, b)| a == b);
            &common[..same.count()]
        });
        let common = common.unwrap_or_default();
        let element = common
            .iter()
            .rposition(|step| !matches!(step, Step::Name(_)));
        let common = &common[..element.map_or(0, |at| at + 1)];
        let group = |owner: &String| {
            let at = |site: &Site| match site {
                Site::Inputs => vec![0],
                Site::Module(path) => {
                    let modules = self.modules(owner, &path[common.len()..], is_least);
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
            // The config may have left a side out.
            let sides: Vec<_> = sides.filter(|side| !side.is_empty()).collect();
            let units = Vec::from_iter(BTreeSet::from_iter(sides.iter().flatten().copied()));
            (sides.len() > 1 && units.len() > 1).then_some(units)
        };
        self.modules("", common, false)
            .iter()
            .filter_map(group)
            .collect()
    }
}
