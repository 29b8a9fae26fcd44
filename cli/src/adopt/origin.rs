//! The registry or repository that a dependency comes from.

use cargo_metadata::Source;

/// The name of the table under `[patch]` that replaces packages of this source.
pub fn patch_table(source: &Source) -> &str {
    match source.repr.strip_prefix("git+") {
        _ if source.is_crates_io() => "crates-io",
        Some(repository) => repository.split(['?', '#']).next().unwrap_or(repository),
        None => source
            .repr
            .strip_prefix("registry+")
            .unwrap_or(&source.repr),
    }
}

/// The keys with which a manifest names the same revision of the same repository. A registry has none.
///
/// Cargo takes a branch and its commit for two sources, so the reference stays as the user wrote it.
pub fn git_keys(source: &Source) -> Vec<(String, String)> {
    let Some(repository) = source.repr.strip_prefix("git+") else {
        return Vec::new();
    };
    let query = repository
        .split('#')
        .next()
        .and_then(|url| url.split_once('?'));
    let reference = form_urlencoded::parse(query.map_or("", |(_, query)| query).as_bytes());
    let url = ("git".to_owned(), patch_table(source).to_owned());
    [url].into_iter().chain(reference.into_owned()).collect()
}
