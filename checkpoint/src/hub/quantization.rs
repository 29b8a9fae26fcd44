//! Finds the GGUF file that `owner/name:Q4_K_M` means.

use std::collections::BTreeSet;

use crate::gguf::names::{is_accessory, model_of, split_of};

/// Projectors, importance matrices and draft models have the quantization in their names too.
fn is_main_model(name: &str) -> bool {
    let drafts = ["mtp-", "eagle3-", "dflash-", "dspark-"];
    !is_accessory(name) && !drafts.iter().any(|start| name.starts_with(start))
}

/// One model, whether in one file or in several.
struct Candidate<'a> {
    path: &'a str,
    /// The path in capitals, without the number of the part and the ending.
    stem: String,
}

impl Candidate<'_> {
    /// Whether the path has this as a whole word: `Q4_K` is not in `Q4_K_M`, nor `F16` in `BF16`.
    fn mentions(&self, word: &str) -> bool {
        self.stem.match_indices(word).any(|(at, _)| {
            let (before, after) = (&self.stem[..at], &self.stem[at + word.len()..]);
            !before.ends_with(char::is_alphanumeric)
                && !after.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        })
    }

    /// Whether it goes by this name. A model that is called `F16-Q4_0` is not `F16`.
    fn answers_to(&self, name: &str) -> bool {
        let is_named = |own: String| name.contains(own.trim_start_matches("UD-"));
        self.mentions(name) && self.quantization().is_none_or(is_named)
    }

    /// The last word that is spelled as a type is, with the mark of a dynamic quantization if it has one.
    fn quantization(&self) -> Option<String> {
        let is_type = |word: &&str| {
            let rests = ["Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"]
                .map(|start| word.strip_prefix(start));
            (rests.iter().flatten()).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let word = self.stem.rsplit(['-', '.', '/']).find(is_type)?;
        let dynamic = format!("UD-{word}");
        Some(if self.mentions(&dynamic) {
            dynamic
        } else {
            word.into()
        })
    }
}

/// The one model among sorted `paths` that has this quantization, or this file name, in any case.
pub(super) fn choose<'a>(
    paths: impl Iterator<Item = &'a str>,
    wanted: &str,
) -> Result<&'a str, String> {
    let name = |path: &str| path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let candidate = |path: &'a str| {
        let stem = split_of(path)
            .map(|(stem, _)| stem)
            .or(path.strip_suffix(".gguf"))?;
        is_main_model(&name(path)).then(|| Candidate {
            path,
            stem: stem.to_uppercase(),
        })
    };
    let mut all: Vec<_> = paths.filter_map(candidate).collect();
    all.dedup_by_key(|it| model_of(it.path));

    let word = wanted.to_uppercase();
    let matching = |test: &dyn Fn(&Candidate) -> bool| {
        let found: Vec<_> = all.iter().filter(|it| test(it)).map(|it| it.path).collect();
        Some(found).filter(|found| !found.is_empty())
    };
    let found = matching(&|it| it.quantization().as_ref() == Some(&word))
        .or_else(|| matching(&|it| it.answers_to(&word) || name(it.path) == wanted.to_lowercase()));
    match found.as_deref() {
        Some([only]) => Ok(only),
        Some(several) => Err(format!(
            "several files are `{wanted}` ({}); give the path of the one to use",
            several.join(", ")
        )),
        None if all.is_empty() => Err(format!(
            "`:{wanted}` chooses among GGUF models, and there is none; leave it out, or write `@{wanted}` \
             for a revision"
        )),
        None => {
            let offered: BTreeSet<_> = all
                .iter()
                .map(|it| it.quantization().unwrap_or_else(|| name(it.path)))
                .collect();
            Err(format!(
                "there is no `{wanted}`; choose one of {}",
                Vec::from_iter(offered).join(", ")
            ))
        }
    }
}
