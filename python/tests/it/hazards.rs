//! What a map must keep together, for a model that was built.

use shardable_python::hazards::{Hazard, Model, find};

use crate::{MODEL, project};

const STAGED: &str = "
class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.zeros(4))
        self.embed = nn.Linear(4, 4)
        self.blocks = nn.ModuleList([Block() for _ in range(2)])

    def forward(self, x):
        x = self.embed(x) + self.token
        for block in self.blocks:
            x = block(x)
        return x

class Tower(PreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.stages = nn.ModuleList([Stage() for _ in range(2)])

    def forward(self, x):
        for stage in self.stages:
            x = stage(x)
        return x

class Outer(PreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.tower = AutoModel.from_config(config.tower)
        self.head = nn.Linear(4, 4)

    def forward(self, x):
        x = self.tower(x)
        return self.head(x) + x

class Pyramid(PreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.stem = nn.Linear(4, 4)
        self.levels = []
        for index in range(3):
            level = Block()
            self.levels.append(level)
            self.add_module(str(index), level)

    def forward(self, x):
        x = self.stem(x)
        return torch.cat([level(x) for level in self.levels])

class Counted(Model):
    def forward(self, x):
        at = 0
        for _ in range(self.config.depth):
            y = self.layers[at](x) + x
            at += 1
        return y

class Puzzle(Pyramid):
    def forward(self, x):
        return somewhere.run(self.stem, x)
";

const UNITS: [&str; 9] = [
    "tower.stages.0.embed",
    "tower.stages.0.token",
    "tower.stages.0.blocks.0",
    "tower.stages.0.blocks.1",
    "tower.stages.1.embed",
    "tower.stages.1.token",
    "tower.stages.1.blocks.0",
    "tower.stages.1.blocks.1",
    "head",
];

/// `models` are each a path and a class.
fn hazards(models: &[(&str, &str)], units: &[&str]) -> Vec<Hazard> {
    let (folder, _) = project(&format!("{}{STAGED}", MODEL.replace("LIST", "")));
    let model = |&(name, class): &(&str, &str)| Model {
        name: name.into(),
        class: class.into(),
        file: folder.path().join("modeling.py"),
    };
    find(&Vec::from_iter(models.iter().map(model)), units, &[]).unwrap()
}

fn groups(hazards: Vec<Hazard>) -> Vec<Vec<usize>> {
    let mut groups: Vec<_> = hazards.into_iter().flat_map(|it| it.groups).collect();
    groups.sort();
    groups.dedup();
    groups
}

#[test]
fn a_join_counts_only_if_the_units_cut_its_class() {
    let model = [("", "Model")];
    assert_eq!(hazards(&model, &["embed", "layers.0", "layers.1"]), []);
    let cut = hazards(&model, &["embed", "layers.0.norm", "layers.0.mlp"]);
    assert_eq!((cut[0].line, groups(cut)), (13, vec![vec![0, 2]]));
}

#[test]
fn a_join_in_a_stage_binds_each_stage_by_itself_and_a_loop_leaves_its_last_result() {
    let found = hazards(&[("", "Outer"), ("tower", "Tower")], &UNITS);
    assert_eq!(groups(found), [[0, 1], [4, 5], [7, 8]]);
}

#[test]
fn a_child_that_was_not_read_is_a_hazard() {
    let found = hazards(&[("", "Outer")], &UNITS);
    let unread = found
        .iter()
        .find(|it| it.unread.as_deref() == Some("tower"));
    assert_eq!(unread.unwrap().groups, [Vec::from_iter(0..8)]);
    assert_eq!(found[0].least, [[7, 8]]);
}

#[test]
fn a_plain_list_stands_for_the_children_that_are_not_used_by_name() {
    let found = groups(hazards(&[("", "Pyramid")], &["stem", "0", "1", "2"]));
    assert_eq!(found, [[1, 2, 3]]);
}

#[test]
fn a_call_that_was_not_resolved_may_join_anything() {
    let found = hazards(&[("", "Puzzle")], &["stem", "0"]);
    assert_eq!(found[0].unread.as_deref(), Some("somewhere.run"));
    assert_eq!(groups(found), [[0, 1]]);
}

#[test]
fn a_counter_reaches_every_element() {
    let units = ["embed", "layers.0", "layers.1", "layers.2", "layers.3"];
    assert_eq!(
        groups(hazards(&[("", "Counted")], &units)),
        [[0, 1, 2, 3, 4]]
    );
}

#[test]
fn a_wrapper_that_cannot_be_followed_has_the_hazards_of_its_model() {
    let models = [("", "Puzzle"), ("base.model", "Counted")];
    let found = hazards(&models, &["base.model.embed", "base.model.layers.0"]);
    assert_eq!(
        (found[0].unread.clone(), groups(found)),
        (None, vec![vec![0, 1]])
    );
}
