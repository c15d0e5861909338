//! Prefixes, written in place, in list files, or as a country or an autonomous system.

use std::{collections::BTreeMap, io::Read, net::IpAddr, path::PathBuf};

use ipnet::IpNet;

use super::{
    error::{ConfigError, Mistakes},
    geo::Geo,
    lists::{self, List, MOST_PREFIXES, parse_prefix},
    origin::Origin,
    source::{
        bytes::{decode, read_text},
        section::Item,
    },
    values::Parsed,
};
use crate::text::{Printable, nearest, quoted};

const LARGEST_LIST_MIB: u64 = 128;

/// Reads a list from a stream. It may have any form that a file with no named field may have.
/// `name` stands for the stream in messages.
pub fn read_list(input: impl Read, name: &str) -> Result<List, ConfigError> {
    let text = decode(input, name, LARGEST_LIST_MIB).map_err(ConfigError::new)?;
    lists::parse(&text, name, None, MOST_PREFIXES)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: String,
    pub prefixes: Vec<IpNet>,
}

impl Group {
    pub fn contains(&self, address: IpAddr) -> bool {
        holds(&self.prefixes, address)
    }
}

pub fn holds(prefixes: &[IpNet], address: IpAddr) -> bool {
    prefixes.iter().any(|prefix| prefix.contains(&address))
}

/// Prefixes, and groups of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Addresses {
    pub prefixes: Vec<IpNet>,
    /// Positions among the policy's groups.
    pub groups: Vec<usize>,
}

/// Reads all of one policy's prefixes, and holds them to the limit.
#[derive(Default)]
pub struct Reader {
    pub groups: Vec<Group>,
    pub geo: Geo,
    /// How many prefixes each has.
    pub origins: BTreeMap<Origin, usize>,
    pub files: Vec<PathBuf>,
    /// How many prefixes each list has, by a name that is safe to print.
    pub sizes: Vec<(String, usize)>,
    pub warnings: Vec<String>,
    /// How many prefixes have been read.
    pub count: usize,
    /// A `geo` file could not be read, so nothing can be said of a country.
    lacks_geo: bool,
}

impl Reader {
    /// `geo` are the items of that setting.
    pub fn new(geo: &[Item], mistakes: &mut Mistakes) -> Self {
        let mut reader = Self::default();
        for item in geo {
            for path in item.parts().map(|path| item.resolve(path)) {
                reader.lacks_geo |= mistakes
                    .note(reader.geo.open(&path).map_err(|cause| item.error(cause)))
                    .is_none();
                reader.files.push(path);
            }
        }
        reader
    }

    pub fn addresses(&mut self, items: &[Item]) -> Result<Addresses, ConfigError> {
        let (mut addresses, mut origins, mut mistakes) =
            (Addresses::default(), Vec::new(), Mistakes::default());
        for item in items {
            if mistakes.is_full() || self.count > MOST_PREFIXES {
                break;
            } else if let Some(list) = item.text.trim().strip_prefix('@') {
                let list =
                    self.read_list(item, list).map_err(|error| error.in_setting(item.setting));
                let Some(list) = mistakes.note(list) else { continue };
                addresses.prefixes.extend(list.prefixes);
                origins.extend(list.origins.into_iter().map(|origin| (origin, item)));
                continue;
            }
            for text in item.parts() {
                if let Some(group) = self.groups.iter().position(|group| group.name == text) {
                    addresses.groups.push(group);
                } else if let Some(origin) = Origin::parse(text) {
                    let origin = mistakes.note(origin.map_err(|cause| item.error(cause)));
                    origins.extend(origin.map(|origin| (origin, item)));
                } else {
                    mistakes.note(
                        self.add(text, &mut addresses.prefixes).map_err(|cause| item.error(cause)),
                    );
                }
            }
        }
        if let Some(&(_, first)) = origins.first().filter(|_| !self.lacks_geo) {
            let named = origins.iter().map(|&(origin, _)| origin);
            mistakes.note(
                self.add_origins(named, &mut addresses.prefixes)
                    .map_err(|cause| first.error(cause)),
            );
        }
        mistakes.finish().map(|()| addresses)
    }

    fn add_origins(
        &mut self,
        origins: impl Iterator<Item = Origin>,
        prefixes: &mut Vec<IpNet>,
    ) -> Parsed<()> {
        for (origin, own) in self.geo.prefixes(origins)? {
            self.admit(own.len())?;
            self.origins.insert(origin, own.len());
            prefixes.extend(own);
        }
        Ok(())
    }

    /// With each group replaced by its prefixes.
    pub fn prefixes(&mut self, items: &[Item]) -> Result<Vec<IpNet>, ConfigError> {
        let Addresses { mut prefixes, groups } = self.addresses(items)?;
        for group in groups {
            self.admit(self.groups[group].prefixes.len()).map_err(|cause| items[0].error(cause))?;
            prefixes.extend(&self.groups[group].prefixes);
        }
        Ok(prefixes)
    }

    fn admit(&mut self, more: usize) -> Parsed<()> {
        self.count += more;
        let fits = self.count <= MOST_PREFIXES;
        fits.then_some(()).ok_or_else(lists::over_the_limit)
    }

    fn add(&mut self, text: &str, prefixes: &mut Vec<IpNet>) -> Parsed<()> {
        prefixes.push(parse_prefix(text).map_err(|cause| {
            match nearest(text, self.groups.iter().map(|group| &*group.name)) {
                Some(meant) => {
                    format!("there is no group {}; did you mean {}?", quoted(text), quoted(meant))
                }
                None => cause,
            }
        })?);
        self.admit(1)
    }

    /// `list` is `FILE` or `FILE#FIELD`.
    fn read_list(&mut self, item: &Item, list: &str) -> Result<List, ConfigError> {
        let whole = item.resolve(list);
        let (path, field) = match list.rsplit_once('#').filter(|_| !whole.exists()) {
            Some((file, field)) if !field.is_empty() => (item.resolve(file), Some(field)),
            _ => (whole.clone(), None),
        };
        let text = read_text(&path, LARGEST_LIST_MIB).map_err(|cause| item.error(cause))?;
        let [name, file] = [&whole, &path].map(|it| Printable(&it.to_string_lossy()).to_string());
        let mut list = lists::parse(&text, &file, field, MOST_PREFIXES.saturating_sub(self.count))?;
        self.count += list.prefixes.len();
        if self.sizes.iter().all(|(known, _)| *known != name) {
            let is_empty = list.prefixes.is_empty() && list.origins.is_empty();
            self.warnings.append(&mut list.warnings);
            self.warnings.extend(is_empty.then(|| format!("{name} holds no prefixes")));
            self.sizes.push((name, list.prefixes.len()));
            self.files.push(path);
        }
        Ok(list)
    }
}
