//! The names of columns: making them usable, and matching them.

use std::collections::{HashMap, HashSet};

/// Names that a table can have. An empty one comes from its place, and a repeated one gets a number.
pub(crate) fn usable<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let clean = |(place, name): (usize, &str)| {
        let words =
            name.split(|it: char| it.is_control() || it == '\u{feff}').map(str::trim).filter(|it| !it.is_empty());
        match words.collect::<Vec<_>>().join(" ") {
            name if name.is_empty() => format!("column{}", place + 1),
            name if name.starts_with(depot_core::RESERVED_PREFIX) => name[1..].to_owned(),
            name => name,
        }
    };
    let names: Vec<String> = names.enumerate().map(clean).collect();
    let (mut taken, mut counts): (HashSet<String>, HashMap<&str, usize>) =
        (names.iter().map(|name| name.to_lowercase()).collect(), HashMap::new());
    let mut unique = Vec::with_capacity(names.len());
    for name in &names {
        let count = counts.entry(name).and_modify(|count| *count += 1).or_insert(1);
        while *count > 1 && !taken.insert(format!("{name}_{count}").to_lowercase()) {
            *count += 1;
        }
        unique.push(if *count == 1 { name.clone() } else { format!("{name}_{count}") });
    }
    unique
}

/// The place in `known` of each given name: spelled exactly so, or else in any letter case. No place is given twice.
pub(crate) fn places<'a>(given: &[&str], known: impl Iterator<Item = &'a str>) -> Vec<Option<usize>> {
    let mut free: HashMap<&str, usize> = known.enumerate().map(|(place, name)| (name, place)).collect();
    let mut places: Vec<Option<usize>> = given.iter().map(|name| free.remove(name)).collect();
    let mut folded = HashMap::new();
    for (name, place) in free {
        folded.entry(name.to_lowercase()).and_modify(|found| *found = None).or_insert(Some(place));
    }
    for (place, name) in places.iter_mut().zip(given).filter(|(place, _)| place.is_none()) {
        *place = folded.remove(&name.to_lowercase()).flatten();
    }
    places
}

/// Whether one name may be another spelling of the other, or short for it.
pub(crate) fn are_alike(one: &str, other: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().chars().filter(|it| it.is_alphanumeric()).collect::<Vec<_>>();
    let mut both = [letters(one), letters(other)];
    both.sort_by_key(Vec::len);
    let ([short, long], same) = (&both, |(a, b): &(&char, &char)| a == b);
    let mut rest = long.iter();
    let is_short_for = short.first() == long.first() && short.iter().all(|letter| rest.any(|it| it == letter));
    let ends = short.iter().zip(long).take_while(same).count()
        + short.iter().rev().zip(long.iter().rev()).take_while(same).count();
    short == long
        || short.len() >= 3 && (is_short_for || long.ends_with(short))
        || short.len() > 4 && ends + 2 >= long.len()
}
