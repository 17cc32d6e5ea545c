//! One type for a column that files from elsewhere have with several.

use arrow::datatypes::DataType;
use depot_format::{Field, Schema, Type};

use crate::Result;
use crate::error::Cause;

/// Whether this is the type of a column that has only NULLs or empty lists.
pub fn is_untyped(kind: &DataType) -> bool {
    match kind {
        DataType::List(item) | DataType::LargeList(item) => is_untyped(item.data_type()),
        other => other.is_null(),
    }
}

/// Adds a field of a file to those of the others, by name. Of two types it takes the wider, or refuses.
pub fn unite(known: &mut Vec<Field>, found: Field, prefix: &str) -> Result<()> {
    let path = format!("{prefix}{}", found.name);
    match Schema::position_among(known.iter().map(|it| it.name.as_str()), &found.name) {
        Some(place) => widen(&mut known[place].kind, found.kind, &path)?,
        None => known.push(found),
    }
    Ok(())
}

/// [`unite`] for the types of the column at `path`.
pub fn widen(known: &mut Type, found: Type, path: &str) -> Result<()> {
    let mixes = |whole: &Type, float: &Type| whole.widens_to(&Type::Int64) && float.widens_to(&Type::Float64);
    match (known, found) {
        (Type::Struct(known), Type::Struct(found)) => {
            found.into_iter().try_for_each(|field| unite(known, field, &format!("{path}.")))?;
        }
        (Type::List(known), Type::List(found)) => widen(&mut known.kind, found.kind, path)?,
        (Type::Map { key, value }, Type::Map { key: found_key, value: found }) => {
            widen(&mut key.kind, found_key.kind, path)?;
            widen(&mut value.kind, found.kind, path)?;
        }
        (known, found) if known.widens_to(&found) => *known = found,
        (known, found) if found.widens_to(known) => {}
        // In these cases, a value that does not fit is refused when it is written.
        (known, found) if mixes(known, &found) || mixes(&found, known) => *known = Type::Float64,
        (Type::Timestamp | Type::TimestampNs, Type::Timestamp | Type::TimestampNs)
        | (Type::TimestampTz | Type::TimestampTzNs, Type::TimestampTz | Type::TimestampTzNs) => {}
        (known, found) => {
            let problem = format!("is {found} here, and {known} in an earlier file");
            return Err(Cause::Column { column: path.to_owned(), problem }.into());
        }
    }
    Ok(())
}
