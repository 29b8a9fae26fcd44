//! What nvidia-smi prints: its table, the list of `-L`, or the CSV of `--query-gpu`.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::budget::MAX_GPUS;
use crate::error::{PlanError, Result, refuse};
use crate::listed_gpus::bus_id;
use crate::pasted::pattern;
use crate::{Card, Place, parse_size};

pub(crate) const QUERY: &str =
    "nvidia-smi --query-gpu=index,name,pci.bus_id,memory.free --format=csv";

/// One card of a listing.
pub(crate) struct Listed {
    pub number: usize,
    pub bus: Option<String>,
    /// The table cuts a long name short, with `...`.
    pub name: Option<String>,
    pub total: Option<u64>,
    /// What is in use is left out where the text tells it. A listing of names has no sizes.
    pub bytes: Option<u64>,
}

/// The cards, if nvidia-smi printed this text.
pub(crate) fn cards(text: &str) -> Result<Option<Vec<Listed>>> {
    let in_table = table(text)?;
    if !in_table.is_empty() {
        return Ok(Some(in_table));
    }
    if ["NVIDIA-SMI", "NVSMI LOG", "(UUID: "]
        .iter()
        .any(|mark| text.contains(mark))
    {
        if text.contains("(UUID: MIG-") {
            return Err(divided(None));
        }
        let in_list = list(text);
        if !in_list.is_empty() {
            return Ok(Some(in_list));
        }
        refuse!("this text of nvidia-smi has no table of GPUs; give what `{QUERY}` prints");
    }
    csv(text)
}

/// The cards of `nvidia-smi -L`.
fn list(text: &str) -> Vec<Listed> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"GPU (\d+): (.+?) \(UUID: "));
    let card = |line: regex_lite::Captures| {
        Some(Listed {
            number: line[1].parse().ok()?,
            bus: None,
            name: Some(line[2].into()),
            total: None,
            bytes: None,
        })
    };
    LINE.captures_iter(text).filter_map(card).collect()
}

/// Which slices CUDA shows depends on the driver and on the process, and a listing tells neither.
fn divided(slice: Option<&str>) -> PlanError {
    PlanError::invalid(format!(
        "nvidia-smi shows MIG, and a process gets only some of the slices, often one; \
         give the size of each slice that yours will see, as in `{}MiB`",
        slice.unwrap_or("40192")
    ))
}

fn no_size(number: usize) -> PlanError {
    PlanError::invalid(format!(
        "nvidia-smi gives no size for GPU {number}, as when a card shares the host's memory or is divided by MIG; \
         write the budgets yourself, as in `{number}=100GiB`"
    ))
}

/// The bus id that a cell begins with.
fn bus_in(cell: &str) -> Option<String> {
    static BUS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^([[:xdigit:]]{4,8}):([[:xdigit:]]{2}):([[:xdigit:]]{2})\.\d"));
    let found = BUS.captures(cell)?;
    let part = |index: usize| u32::from_str_radix(&found[index], 16).ok();
    Some(bus_id(part(1)?, part(2)?, part(3)?))
}

/// A card's first line has its number and its bus, and its second has its memory. People also paste only the second.
fn table(text: &str) -> Result<Vec<Listed>> {
    static MEMORY: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\d+)Mi?B\s*/\s*(\d+)Mi?B$"));
    static BUS_AND_DISPLAY: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:\S+:\S+|N/A)\s+(?:On|Off|N/A)$"));
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\d+\s+(.+?)\s+(?:On|Off|N/A|WDDM|TCC|MCDM)$"));
    static SLICE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\d+(?:\s+\d+){3}$"));

    let cells: Vec<&str> = text.split('|').map(str::trim).collect();
    let pairs = || cells.windows(2).map(|pair| (pair[0], pair[1]));
    let slice =
        pairs().find_map(|(left, cell)| MEMORY.captures(cell).filter(|_| SLICE.is_match(left)));
    if slice.is_some()
        || pairs().any(|(_, cell)| cell.starts_with("Enabled") || cell == "MIG devices:")
    {
        return Err(divided(slice.as_ref().map(|memory| &memory[2])));
    }

    let mut cards = Vec::new();
    // The number, the bus and the name of a card whose second line is still to come.
    let mut begun = None;
    for (left, cell) in pairs() {
        let number = left
            .split_whitespace()
            .next()
            .and_then(|it| it.parse().ok());
        if let Some(number) = number.filter(|_| BUS_AND_DISPLAY.is_match(cell)) {
            let name = NAME.captures(left).map(|found| found[1].to_owned());
            if let Some((earlier, ..)) = begun.replace((number, bus_in(cell), name)) {
                return Err(no_size(earlier));
            }
        } else if let Some(memory) = MEMORY.captures(cell) {
            let (number, bus, name) = begun.take().unwrap_or((cards.len(), None, None));
            let (used, total) = (mebibytes(&memory[1])?, mebibytes(&memory[2])?);
            cards.push(Listed {
                number,
                bus,
                name,
                total: Some(total),
                bytes: Some(total.saturating_sub(used)),
            });
        } else if cell == "Not Supported" {
            begun.get_or_insert((cards.len(), None, None));
            break;
        }
    }
    begun.map_or(Ok(cards), |(number, ..)| Err(no_size(number)))
}

fn mebibytes(cell: &str) -> Result<u64> {
    parse_size(&format!("{}MiB", cell.trim_end_matches("MiB")))
}

fn is_size(cell: &str) -> bool {
    cell.strip_suffix(" MiB")
        .is_some_and(|number| number.parse::<u64>().is_ok())
}

/// As `[N/A]`, `[Not Supported]` and `[Insufficient Permissions]` are.
fn is_absent(cell: &str) -> bool {
    let reason = cell.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    cell == "N/A" || reason.is_some_and(|reason| reason.starts_with(char::is_uppercase))
}

/// Whether this begins as the names that drivers give cards do.
fn is_name(cell: &str) -> bool {
    let brands = ["NVIDIA ", "GeForce ", "Tesla ", "Quadro ", "TITAN "];
    brands.iter().any(|brand| cell.starts_with(brand)) && !cell.contains(['@', '(', ','])
}

fn csv(text: &str) -> Result<Option<Vec<Listed>>> {
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    let mut rows: Vec<Vec<&str>> = lines
        .map(|line| line.split(", ").map(str::trim).collect())
        .collect();
    let is_title = |cell: &&str| cell.starts_with("memory.") || *cell == "name";
    let has_header = rows.first().is_some_and(|row| row.iter().any(is_title));
    let header = match has_header {
        true => Some(rows.remove(0)),
        false => guessed_header(&rows)?,
    };
    let Some(header) = header else {
        return Ok(None);
    };
    let card = |(line, row): (usize, &Vec<&str>)| {
        let cell = |name| Some(*row.get(header.iter().position(|title| title.starts_with(name))?)?);
        let number = match cell("index").map(str::parse).transpose()? {
            Some(Place::Gpu(number)) => number,
            _ => line,
        };
        if cell("mig.mode.current") == Some("Enabled") {
            return Err(divided(None));
        }
        let size = |name| match cell(name) {
            Some(cell) if is_absent(cell) => Err(no_size(number)),
            cell => cell.map(mebibytes).transpose(),
        };
        let (name, total) = (cell("name").map(str::to_owned), size("memory.total")?);
        let bytes = match (size("memory.free")?, total) {
            (Some(free), _) => Some(free),
            (_, Some(total)) => Some(total.saturating_sub(size("memory.used")?.unwrap_or(0))),
            _ if name.is_some() && cell("memory.").is_none() => None,
            _ => refuse!(
                "nvidia-smi's line `{}` has no memory.total or memory.free",
                row.join(", ")
            ),
        };
        let bus = row.iter().copied().find_map(bus_in);
        Ok(Listed {
            number,
            bus,
            name,
            total,
            bytes,
        })
    };
    let cards = rows.iter().enumerate().map(card);
    cards.collect::<Result<_>>().map(Some)
}

/// The titles that `noheader` has left out, if these rows are nvidia-smi's.
fn guessed_header(rows: &[Vec<&str>]) -> Result<Option<Vec<&'static str>>> {
    // Old drivers print some names without a vendor.
    let is_card = |cell: &str| is_name(cell) || Card::named(cell).is_some();
    // One line of sizes alone is a list of GPUs.
    let is_list = matches!(rows, [row]
        if row.iter().all(|cell| cell.contains('=') || cell.ends_with(['B', 'G']))
            && !(row.iter().any(|cell| is_card(cell)) && row.iter().any(|cell| is_size(cell))));
    let Some(first) = rows.first().filter(|_| !is_list) else {
        return Ok(None);
    };
    let has_index = first[0].parse::<usize>().is_ok();
    match first.iter().filter(|cell| is_size(cell)).count() {
        0 if first.iter().any(|cell| is_absent(cell)) => {
            return Err(no_size(first[0].parse().unwrap_or(0)));
        }
        0 if has_only_names(rows)? => {}
        0 => return Ok(None),
        1 => {}
        _ => refuse!(
            "nvidia-smi's lines have several sizes; keep their header, so that each column is known"
        ),
    }
    let title = |(column, cell): (usize, &&str)| match column {
        _ if is_size(cell) => "memory.total",
        _ if is_card(cell) => "name",
        0 if has_index => "index",
        _ => "",
    };
    Ok(Some(first.iter().enumerate().map(title).collect()))
}

/// Whether each row has the name of a card, and beside it only what tells which one it is.
fn has_only_names(rows: &[Vec<&str>]) -> Result<bool> {
    let has_name = |row: &Vec<&str>| row.iter().filter(|cell| is_name(cell)).count() == 1;
    if !rows.iter().all(has_name) || rows.concat().len() == 1 {
        return Ok(false);
    }
    let mut is_listing = true;
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        match cell.parse::<usize>() {
            Ok(..MAX_GPUS) if column == 0 => {}
            Ok(1..) if Card::named(cell).is_none() => refuse!(
                "nvidia-smi's `{cell}` has no unit; keep the header, so that each column is known"
            ),
            _ => is_listing &= is_name(cell) || bus_in(cell).is_some() || cell.starts_with("GPU-"),
        }
    }
    Ok(is_listing)
}
