//! The MaxMind DB files that `geo` names: the country and the autonomous system of an address.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    fmt,
    net::IpAddr,
    path::Path,
    sync::Arc,
};

use ipnet::IpNet;
use maxminddb::{LookupResult, MaxMindDbError, Reader, WithinOptions};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    origin::{Country, Origin, as_number},
    source::bytes::read_bytes,
    text::Printable,
    values::Parsed,
};

const LARGEST_MIB: u64 = 1024;

/// What the files know of an address.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Location {
    pub country: Option<Country>,
    pub asn: Option<u32>,
}

impl Location {
    pub fn origins(self) -> impl Iterator<Item = Origin> {
        self.country.map(Origin::Country).into_iter().chain(self.asn.map(Origin::Asn))
    }
}

/// MaxMind and DB-IP have `country.iso_code` and `autonomous_system_number`. IPinfo has `asn`, and the country's
/// letters in `country_code`, or in its older files in `country`. Flat files have `country_code`.
#[derive(Deserialize)]
struct Record {
    country: Option<Field>,
    country_code: Option<Field>,
    autonomous_system_number: Option<Field>,
    asn: Option<Field>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Field {
    Text(String),
    Number(u32),
    Country { iso_code: String },
    Other(IgnoredAny),
}

impl Field {
    fn country(self) -> Option<Country> {
        let (Self::Text(letters) | Self::Country { iso_code: letters }) = self else { return None };
        Country::parse(&letters)
    }

    fn asn(self) -> Option<u32> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(text) => as_number(&text),
            Self::Country { .. } | Self::Other(_) => None,
        }
    }
}

/// A whole file. It is read and not mapped, so that an update of the file cannot change it under a reader.
#[derive(Clone, PartialEq)]
struct Bytes(Arc<Vec<u8>>);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

struct Database {
    /// Safe to print.
    name: String,
    bytes: Bytes,
    reader: Reader<Bytes>,
}

fn decode(found: &LookupResult<Bytes>) -> Result<Location, MaxMindDbError> {
    Ok(found.decode()?.map_or_else(Location::default, |record: Record| Location {
        country: [record.country_code, record.country]
            .into_iter()
            .flatten()
            .find_map(Field::country),
        asn: [record.autonomous_system_number, record.asn]
            .into_iter()
            .flatten()
            .find_map(Field::asn),
    }))
}

fn damaged(name: &str, error: MaxMindDbError) -> String {
    format!("{name} is not a whole MaxMind DB file: {}", Printable(&error.to_string()))
}

impl Database {
    /// Shows `visit` every prefix, in order.
    fn for_each(&self, mut visit: impl FnMut(IpNet, Location)) -> Parsed<()> {
        // Most prefixes share their record with many others.
        let mut records = HashMap::new();
        // A tree has one more leaf than it has nodes. Some files share the nodes for IPv4 between a few prefixes.
        let most_prefixes = 8 * (self.reader.metadata().node_count as usize + 1);
        let mut walk = || {
            let all =
                self.reader.networks(WithinOptions::default().include_networks_without_data())?;
            for (count, found) in all.enumerate() {
                let found = found?;
                if count > most_prefixes {
                    return Err(MaxMindDbError::invalid_database("its search tree repeats itself"));
                } else if !found.has_data() {
                    continue;
                }
                let location = match records.entry(found.offset()) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => *new.insert(decode(&found)?),
                };
                let network = found.network()?;
                visit(IpNet::new_assert(network.network(), network.prefix()), location);
            }
            Ok(())
        };
        walk().map_err(|error| damaged(&self.name, error))
    }
}

#[derive(Default)]
pub struct Geo(Vec<Database>);

impl Geo {
    /// Adds a file, after reading all of it to see that it is whole.
    pub fn open(&mut self, path: &Path) -> Parsed<()> {
        let name = Printable(&path.to_string_lossy()).to_string();
        let bytes = Bytes(read_bytes(path, LARGEST_MIB)?.into());
        let reader = Reader::from_source(bytes.clone()).map_err(|error| damaged(&name, error))?;
        let (database, mut is_of_use) = (Database { name, bytes, reader }, false);
        database.for_each(|_, location| is_of_use |= location != Location::default())?;
        if !is_of_use {
            return Err(format!("{} has neither countries nor AS numbers", database.name));
        }
        self.0.push(database);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where the files disagree, the first one counts.
    pub fn locate(&self, address: IpAddr) -> Location {
        // A file for IPv4 alone fails to look up an IPv6 address.
        let found = self.0.iter().filter_map(|it| decode(&it.reader.lookup(address).ok()?).ok());
        found.fold(Location::default(), |first, next| Location {
            country: first.country.or(next.country),
            asn: first.asn.or(next.asn),
        })
    }

    /// The prefixes that any file gives to each of `origins`. That takes one walk through each file.
    pub fn prefixes(
        &self,
        origins: impl IntoIterator<Item = Origin>,
    ) -> Parsed<BTreeMap<Origin, Vec<IpNet>>> {
        let mut found = BTreeMap::from_iter(origins.into_iter().map(|origin| (origin, Vec::new())));
        let Some(&first) = found.keys().next() else { return Ok(found) };
        if self.is_empty() {
            return Err(format!("{first} needs geo, which names a MaxMind DB file"));
        }
        for database in &self.0 {
            database.for_each(|prefix, location| {
                for origin in location.origins() {
                    found
                        .get_mut(&origin)
                        .into_iter()
                        .for_each(|prefixes| push_joined(prefixes, prefix));
                }
            })?;
        }
        match found
            .iter()
            .find(|(_, prefixes)| prefixes.is_empty())
            .map(|(origin, _)| origin.to_string())
        {
            Some(unknown) if unknown == "country:UK" => {
                Err(format!("no geo file knows {unknown}; write country:GB"))
            }
            Some(unknown) => Err(format!("no geo file knows {unknown}")),
            None => Ok(found),
        }
    }
}

/// Joins neighbours, since a file of cities splits a country into millions of prefixes.
fn push_joined(prefixes: &mut Vec<IpNet>, mut prefix: IpNet) {
    while let Some(both) = prefix.supernet()
        && prefixes.pop_if(|last| *last != prefix && last.is_sibling(&prefix)).is_some()
    {
        prefix = both;
    }
    prefixes.push(prefix);
}

impl PartialEq for Geo {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(|it| &it.bytes).eq(other.0.iter().map(|it| &it.bytes))
    }
}

impl fmt::Debug for Geo {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_list().entries(self.0.iter().map(|it| &it.name)).finish()
    }
}
