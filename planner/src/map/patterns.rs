//! Keys of a device map in which a number is a range or `*`.

use std::collections::HashSet;

use super::parse_range;

/// The keys that `key` stands for, among the `known` prefixes.
///
/// A range at the end gives every number in turn, so that one beyond the model is noticed. Any other pattern gives the
/// prefixes that match it, since not every layer need have experts. If none does, it gives the key itself.
pub(super) fn written_out<'a>(
    key: &'a str,
    known: &HashSet<&str>,
) -> Box<dyn Iterator<Item = String> + 'a> {
    let range = |part: &str| match part {
        "*" => Some(0..=usize::MAX),
        _ => parse_range(part).ok().filter(|_| part.contains(['-', '–'])),
    };
    let parts: Vec<_> = key.split('.').map(|part| (part, range(part))).collect();
    let patterns = parts.iter().filter(|(_, range)| range.is_some()).count();
    if patterns == 0 || known.contains(key) {
        return Box::new([key.to_owned()].into_iter());
    }
    if let (1, Some((last, Some(range)))) = (patterns, parts.last().cloned())
        && last != "*"
    {
        let stem = &key[..key.len() - last.len()];
        return Box::new(range.map(move |index| format!("{stem}{index}")));
    }
    let matches = |prefix: &&&str| {
        let mut own = prefix.split('.');
        let is_match = |(part, range): &(&str, Option<std::ops::RangeInclusive<usize>>)| match (
            own.next(),
            range,
        ) {
            (Some(own), Some(range)) => own.parse().is_ok_and(|index| range.contains(&index)),
            (own, _) => own == Some(part),
        };
        parts.iter().all(is_match) && own.next().is_none()
    };
    let mut keys: Vec<String> = known
        .iter()
        .filter(matches)
        .map(|&prefix| prefix.to_owned())
        .collect();
    keys.sort();
    if keys.is_empty() {
        keys.push(key.to_owned());
    }
    Box::new(keys.into_iter())
}
