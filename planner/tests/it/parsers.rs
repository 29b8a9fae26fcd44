//! Sizes, budgets and maps as people type them, and damaged files.

use proptest::prelude::*;
use shardable_planner::{
    Description, DeviceMap, MaxMemory, Place, Plan, Planner, Profile, parse_size,
};

use crate::common::*;
use crate::formats::{DESCRIPTION, PLAN, PROFILE};

#[test]
fn clear_sizes_are_read() {
    for (text, bytes) in [
        ("24GB", 24_000_000_000),
        ("24GiB", 24 * GIB),
        ("24gb", 24_000_000_000),
        ("0.5GB", 500_000_000),
        (" 24 GiB ", 24 * GIB),
        ("1048576B", MIB),
        (".5KiB", 512),
        ("1_000kB", 1_000_000),
        ("0", 0),
        ("24g", 24 * GIB),
        ("24\u{a0}Gi", 24 * GIB),
        ("1.b", 1),
        ("2.0199KB", 2019),
        ("4096T", 4096 << 40),
    ] {
        assert_eq!(parse_size(text), Ok(bytes), "{text}");
    }
}

#[test]
fn unclear_sizes_are_refused_with_the_cause() {
    for (text, cause) in [
        ("24", "has no unit"),
        ("-1GB", "is negative"),
        ("24Q", "unknown unit `Q`"),
        ("24iB", "unknown unit `iB`"),
        ("24 0", "unknown unit `0`"),
        ("1e9", "unknown unit `e9`"),
        ("4097TiB", "too large"),
        ("GiB", "not a size"),
        ("", "not a size"),
        ("1.2.3GB", "not a size"),
        ("99999999999999999999999999999999999999999TB", "too large"),
    ] {
        assert_says(parse_size(text), cause);
    }
}

#[test]
fn budgets_have_several_spellings() {
    for text in [
        "2x24GiB,16GB,cpu=1TB",
        "2 × 24 GiB, 16GB, CPU = 1TB,",
        "cpu=1TB,cuda:2=16GB,0=24GiB,gpu1=24GiB",
        r#"{"0": "24GiB", "1": "24GiB", "2": 16000000000, "cpu": "1TB"}"#,
    ] {
        let expected = gpus(&[24 * GIB, 24 * GIB, 16_000_000_000]).cpu(1_000_000_000_000);
        assert_eq!(text.parse(), Ok(expected), "{text}");
    }
}

#[test]
fn budgets_are_read_as_other_tools_print_them() {
    for text in [
        "24G,16g",
        "24Gi\r\n16Gi\r\n",
        "{0: '24GiB', 1: '16GiB',}",
        "max_memory = {0:\"24GiB\",  # the larger one\n 1: 17179869184}",
        "24576 MiB\n16384 MiB\n",
        "24576 MiB, 16384 MiB",
        "1, Tesla V100, 16384 MiB\n0, NVIDIA A10, 24576 MiB",
        "\u{feff}memory.total [MiB]\r\n24576\r\n16384\r\n",
        "name, memory.total [MiB], memory.free [MiB]\nA, 40960 MiB, 24576 MiB\nB, 16384 MiB, 16384 MiB",
        "| N/A 31C P0 43W / 400W |  1024MiB / 25600MiB |  0%  Default |\n|---|\n\
         | N/A 31C P0 43W / 400W |     0MiB / 16384MiB |  0%  Default |\n| 0 N/A 7 C python 1020MiB |",
    ] {
        assert_eq!(text.parse(), Ok(gpus(&[24 * GIB, 16 * GIB])), "{text}");
    }
    assert_eq!("0,24GiB".parse(), Ok(gpus(&[0, 24 * GIB])));
}

#[test]
fn maps_are_read_as_python_prints_them() {
    use shardable_planner::Place::{Cpu, Gpu};
    let expected = DeviceMap::new().pin("a", Gpu(1)).pin("1: #b", Cpu);
    for text in [
        "{'a': 1, '1: #b': 'cpu',}",
        "{'a': device(type='cuda', index=1), '1: #b': device(type='cpu')}",
        "device_map = {\"a\": torch.device('cuda:1'), '1: #b': torch.device(\"cpu\", 0)}\n",
        "OrderedDict([('a', device(type='cuda', index=1)), ('1: #b', 'cpu')])",
        "{'a': 1, // the GPU's\n '1: #b': /* it's { */ 'cpu'}",
        "OrderedDict({'a': torch.device(1), '1: #b': 'cpu'})\n",
    ] {
        assert_eq!(text.parse().as_ref(), Ok(&expected), "{text}");
    }
    assert_eq!(
        "{0: [0, 1], 1: '2-5'}".parse::<DeviceMap>(),
        "0=0,1,1=2-5".parse()
    );
}

#[test]
fn bad_budgets_are_refused_with_the_cause() {
    for (text, cause) in [
        ("0=1GB,cuda:0=2GB", "GPU 0 is listed twice"),
        ("2x1GB,1=2GB", "GPU 1 is listed twice"),
        (r#"{"0": 1, "0": 2}"#, "GPU 0 is listed twice"),
        ("0x24GiB", "number of GPUs"),
        ("mps=1GB", "`mps` is not a device"),
        (r#"{"0": -1}"#, "whole bytes"),
        (" ", "no budget"),
        ("cpu=0,5TB", "write `cpu=0.5TB`"),
        ("2x23,5GiB", "write `2x23.5GiB`"),
        ("24", "write `24GiB`"),
        ("6500", "write `6500MiB`"),
        ("24576\n16384", "write `24576MiB`"),
        ("0=25_000_000_000", "write `25_000_000_000B`"),
        ("0, 24576 MiB, 300 MiB", "keep their header"),
        ("index, memory.used [MiB]\n0, 3 MiB", "no memory.total"),
    ] {
        assert_says(text.parse::<MaxMemory>(), cause);
    }
}

#[test]
fn bad_maps_are_refused_with_the_cause() {
    for (text, cause) in [
        (r#"{"head": -1}"#, "entry `head`: `-1` is not a device"),
        (r#"{"head": null}"#, "`null` is not a device"),
        (r#"{"0": "5-2"}"#, "not a range"),
        ("[0, 1]", "expected a JSON object"),
        ("{'head' 0}", "line 1 column 9"),
        (&"{'a':".repeat(100_000), "nested more than"),
        (&"{']': /* } */".repeat(100_000), "nested more than"),
        ("auto", "`auto` is not a device map"),
        ("", "empty"),
    ] {
        assert_says(text.parse::<DeviceMap>(), cause);
    }
}

/// The file with one of its values replaced.
fn damaged(file: &'static str) -> impl Strategy<Value = String> {
    let values = [
        "0",
        "1",
        "7",
        "18446744073709551615",
        "-1",
        "\"disk\"",
        "\"\"",
        "null",
        "[]",
        "true",
    ];
    (
        0..file.lines().count(),
        prop::sample::select(values.to_vec()),
    )
        .prop_map(|(at, value)| {
            let mut lines: Vec<String> = file.lines().map(str::to_owned).collect();
            let key = lines[at]
                .split_once(": ")
                .map_or(String::new(), |(key, _)| format!("{key}: "));
            let comma = if lines[at].ends_with(',') { "," } else { "" };
            lines[at] = format!("{key}{value}{comma}");
            lines.concat()
        })
}

/// A plan keeps its budgets and renders; anything else is an error with a message.
fn check(result: Result<Plan, shardable_planner::PlanError>) {
    match result {
        Ok(plan) => {
            assert!(plan.to_string().starts_with("Plan") && plan.to_svg().ends_with("</svg>\n"));
            assert_eq!(Plan::from_json(&plan.to_json()).as_ref(), Ok(&plan));
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
}

fn planner(model: &Description) -> Planner<'_> {
    Planner::new(model, gpus(&[5 * GIB; 2]).cpu(2 * GIB).disk(99 * GIB))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn decimal_sizes_are_exact(whole in 0..4000u64, thousandths in 0..1000u64, unit in 0..4u32) {
        let name = ["KB", "MB", "GB", "TB"][unit as usize];
        let bytes = (whole * 1000 + thousandths) * 1000u64.pow(unit);
        prop_assert_eq!(parse_size(&format!("{whole}.{thousandths:03}{name}")), Ok(bytes));
    }

    #[test]
    fn written_maps_read_back(pins in prop::collection::vec((any::<String>(), 0..9usize), 0..5)) {
        let entry = |(key, gpu): &(String, usize)| format!("{}: {gpu}", serde_json::json!(key.trim()));
        let text = format!("{{{}}}", pins.iter().map(entry).collect::<Vec<_>>().join(","));
        let pin = |map: DeviceMap, (key, gpu): &(String, usize)| map.pin(key.trim(), Place::Gpu(*gpu));
        prop_assert_eq!(text.parse(), Ok(pins.iter().fold(DeviceMap::new(), pin)));
    }

    #[test]
    fn any_budget_gives_a_plan_or_an_error(
        text in soup(&["0", "2", "2x", "=", ",", ".", "9GiB", "1B", "cpu=", "disk=", "é", "18446744073709551615="]),
    ) {
        let model = Description::from_json(DESCRIPTION).unwrap();
        check(text.parse().and_then(|budgets| Planner::new(&model, budgets).plan()));
    }

    #[test]
    fn any_map_gives_a_plan_or_an_error(
        key in soup(&["layers", "layers.", "embed", ".", "0", "1", "-", "–", "9", "mlp", "é"]),
        value in prop::sample::select(&["0", "1", "\"cpu\"", "\"disk\"", "\"0-1\"", "[2]"][..]),
    ) {
        let model = Description::from_json(DESCRIPTION).unwrap();
        let map = format!("{{\"{key}\": {value}}}").parse();
        check(map.and_then(|map| planner(&model).device_map(map).plan()));
    }

    #[test]
    fn a_damaged_description_gives_a_plan_or_an_error(text in damaged(DESCRIPTION)) {
        let work = shardable_planner::Workload::inference(1, 8);
        check(Description::from_json(&text).and_then(|model| planner(&model).workload(work).plan()));
    }

    #[test]
    fn a_damaged_profile_gives_a_plan_or_an_error(text in damaged(PROFILE)) {
        let model = Description::from_json(DESCRIPTION).unwrap();
        check(Profile::from_json(&text).and_then(|profile| planner(&model).profile(profile).plan()));
    }

    #[test]
    fn a_damaged_plan_replays_as_it_was_or_is_refused(text in damaged(PLAN)) {
        let model = Description::from_json(DESCRIPTION).unwrap();
        check(Plan::from_json(&text));
        let replayed = Plan::from_json(&text).and_then(|plan| planner(&model).replay(&plan));
        if let Ok(plan) = replayed {
            prop_assert_eq!(stored(&plan), stored(&Plan::from_json(PLAN).unwrap()));
        }
    }
}
