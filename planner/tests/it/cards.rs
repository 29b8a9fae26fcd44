//! Cards by name: typed, pasted from nvidia-smi, or stated by their figures.

use proptest::prelude::*;
use shardable_planner::{Card, MaxMemory, Place};

use crate::common::*;

/// The card of each GPU, without vendor and brand.
fn cards(text: &str) -> Vec<String> {
    let budgets: MaxMemory = text.parse().unwrap_or_else(|e| panic!("{text}: {e}"));
    let name = |(gpu, _)| budgets.card(gpu).map_or("?".into(), Card::to_string);
    let short = |name: String| name.replace("NVIDIA ", "").replace("GeForce ", "");
    budgets.gpus().map(name).map(short).collect()
}

#[test]
fn a_card_has_many_spellings() {
    for (text, name) in [
        ("NVIDIA GeForce RTX 4090", "RTX 4090"),
        ("rtx4090", "RTX 4090"),
        ("4090", "RTX 4090"),
        ("RTX 4090 24GB", "RTX 4090"),
        ("3080 Ti", "RTX 3080 Ti"),
        ("4070ti-super", "RTX 4070 Ti SUPER"),
        ("RTX 3060", "RTX 3060"),
        ("3060 8G", "RTX 3060 8GB"),
        ("a6000", "RTX A6000"),
        ("RTX 6000 Ada", "RTX 6000 Ada Generation"),
        ("TITAN RTX", "TITAN RTX"),
        ("T4", "Tesla T4"),
        ("A10G", "A10G"),
        ("A100", "A100-SXM4-80GB"),
        ("A100 40GB", "A100-SXM4-40GB"),
        ("A100 PCIe", "A100 80GB PCIe"),
        ("a100-pcie-40gb", "A100-PCIE-40GB"),
        ("H100 SXM", "H100 80GB HBM3"),
    ] {
        assert_eq!(cards(text), [name]);
        assert_eq!(cards(&format!("2x{text}")), [name; 2]);
        assert_eq!(cards(&format!("0={text},cpu=1GiB")), [name]);
        assert_eq!(cards(&format!("{text},24GiB")), [name, "?"]);
        assert_eq!(cards(&format!("{{0: '{text}'}}")), [name]);
    }
    for text in [
        "2xRTX 4090,RTX 3060",
        "2 X 4090, 3060",
        "RTX 4090\nRTX 4090\nRTX 3060",
        "NVIDIA GeForce RTX 4090, NVIDIA GeForce RTX 4090, NVIDIA GeForce RTX 3060",
    ] {
        assert_eq!(cards(text), ["RTX 4090", "RTX 4090", "RTX 3060"]);
    }
}

#[test]
fn every_row_of_the_file_can_be_named_and_reads_back() {
    let rows = include_str!("../../data/cards.tsv").lines();
    for row in rows.filter(|row| !row.starts_with('#')) {
        let cells: Vec<_> = row.split('\t').collect();
        let memory = cells[3].parse::<u64>().unwrap() * MIB;
        let card = Card::reported(cells[0], Some(memory)).unwrap();
        assert_eq!((card.name(), card.memory()), (cells[0], memory));
        assert!(!card.to_string().contains('('), "{card}");
        assert_eq!(card.to_string().parse(), Ok(card));
    }
    let card: Card = "RTX A6000".parse().unwrap();
    let figures = (card.bandwidth(), card.flops(), card.link());
    assert_eq!(figures, (768e9, 154.8e12, 25e9));
    assert_eq!(card.compute_cap(), Some(86));
}

#[test]
fn a_name_leaves_room_for_the_driver_unless_it_has_a_budget() {
    let budget = |text: &str| text.parse::<MaxMemory>().unwrap().get(Place::Gpu(0));
    assert_eq!(budget("RTX 4090").unwrap() / MIB, 23550);
    assert_eq!(budget("2xRTX 4090 @ 20GiB"), Some(20 * GIB));
    assert_eq!(budget("RTX 4090 (memory 48GiB)@40GiB"), Some(40 * GIB));
    let told = gpus(&[GIB]).with_card(0, "L4".parse().unwrap());
    assert_eq!(told.get(Place::Gpu(0)), Some(GIB));
    assert_eq!(told.card(0).map(Card::name), Some("NVIDIA L4"));
}

#[test]
fn a_listing_names_its_cards_in_the_order_of_the_bus() {
    for text in [
        "GPU 0: NVIDIA GeForce RTX 3060 (UUID: GPU-1)\nGPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-2)\n",
        "name\nNVIDIA GeForce RTX 3060\nNVIDIA A100-SXM4-40GB",
        "NVIDIA GeForce RTX 3060\r\nNVIDIA A100-SXM4-40GB\r\n",
        "1, NVIDIA A100-SXM4-40GB\n0, GeForce RTX 3060",
        "name, memory.free [MiB]\nNVIDIA GeForce RTX 3060, 100\nNVIDIA A100-SXM4-40GB, 100",
        "NVIDIA GeForce RTX 3060, 12288 MiB\nNVIDIA A100-SXM4-40GB, 40960 MiB",
    ] {
        assert_eq!(cards(text), ["RTX 3060", "A100-SXM4-40GB"]);
        assert!(text.parse::<MaxMemory>().unwrap().cards().is_some());
    }
    assert_eq!(
        cards("NVIDIA A100-SXM4-80GB, 81920 MiB"),
        ["A100-SXM4-80GB"]
    );
    assert_eq!(cards("A100-SXM4-40GB, 40536 MiB"), ["A100-SXM4-40GB"]);
    assert_eq!(cards("0, NVIDIA L4"), ["L4"]);
}

#[test]
fn a_name_that_is_cut_short_is_told_by_its_memory_or_left_unknown() {
    for (printed, total, name) in [
        ("NVIDIA GeForce RTX 3060", 8192, "RTX 3060 8GB"),
        (
            "NVIDIA RTX 6000 Ada Gene...",
            46068,
            "RTX 6000 Ada Generation",
        ),
        ("NVIDIA A100-SXM...", 40960, "A100-SXM4-40GB"),
        ("NVIDIA GeForce RTX 4070 ...", 12282, "RTX 4070 SUPER"),
        ("NVIDIA GeForce RTX 4070 ...", 16376, "RTX 4070 Ti SUPER"),
        ("GeForce RTX 208...", 11019, "RTX 2080 Ti"),
        ("NVIDIA GeForce RTX 4080 ...", 12282, "?"),
        ("NVIDIA GeForce ...", 11264, "?"),
        ("Tesla P40", 24576, "?"),
    ] {
        let table = format!(
            "|   0  {printed}    Off |   00000000:17:00.0 Off |  N/A |\n\
             | 30%   31C    P8   18W / 300W |  100MiB / {total}MiB |  0%  Default |"
        );
        assert_eq!(cards(&table), [name], "{printed}");
        assert_eq!(table.parse(), Ok(gpus(&[(total - 100) * MIB])));
    }
}

#[test]
fn bad_cards_are_refused_with_the_cause() {
    for (text, cause) in [
        ("2xRTX 4900", "the nearest are RTX 4090,"),
        ("RTX 3050,24GiB", "`RTX 3050 (memory 24GiB bandwidth"),
        ("3050 Ti", "not a known card"),
        ("4091", "RTX 4090"),
        ("A100 64GB", "A100-SXM4-80GB"),
        ("Ours (memory 8GiB)", "all four of its figures"),
        ("Ours (memory 8GiB, link 9GB/s)", "with no commas"),
        ("T4 (bandwidth 300)", "`bandwidth 300` is not a figure"),
        ("T4 (speed 3GB/s)", "is not a figure"),
        ("T4 (link 1GB/s link 2GB/s)", "the link twice"),
        ("T4 (link 0GB/s)", "give a rate"),
        ("T4 (memory 0GiB)", "give its size"),
        ("T4@24GiB", "`T4 (memory 24GiB)`"),
        ("T4@", "not a size"),
        ("T4@7,5GiB", "write `T4@7.5GiB`"),
        ("cpu=T4", "give it a size"),
        ("0xT4", "number of GPUs"),
        ("name\nTesla P40", "--query-gpu"),
        ("NVIDIA L4, 23034", "keep the header"),
    ] {
        assert_says(text.parse::<MaxMemory>(), cause);
    }
    assert_says(Card::new("a;b", GIB, 1e9, 1e9, 1e9), "cannot name a card");
    assert_says(Card::new("a", GIB, f64::NAN, 1e9, 1e9), "the bandwidth");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn stated_cards_read_back(
        name in prop::sample::select(&["4090", "NVIDIA L4", "Orin (nvgpu)", "é x"][..]),
        memory in 1..1u64 << 40,
        rates in prop::array::uniform3(1e6..1e15),
    ) {
        let card = Card::new(name, memory, rates[0], rates[1], rates[2]).unwrap();
        prop_assert_eq!(card.to_string().parse(), Ok(card));
    }

    #[test]
    fn any_text_gives_cards_or_an_error(
        text in soup(&["2x", "RTX ", "4090", "(", ")", "@", "link ", "1GB/s", "NVIDIA L4", ", ", "\n", "é", "name"]),
    ) {
        match text.parse::<MaxMemory>() {
            Ok(budgets) => prop_assert!(budgets.gpus().count() > 0),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}
