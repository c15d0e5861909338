//! Checks that imports run one way: no cycle among sibling modules, and no layer of the agent that uses
//! a layer above it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use syn::{
    Block, Expr, ItemMod, ItemUse, Macro, Token, UseTree,
    punctuated::Punctuated,
    visit::{self, Visit},
};

/// The agent's layers, the highest first.
const LAYERS: [&str; 7] = ["cli", "offline", "daemon", "diagnose", "features", "datapath", "host"];
const MOST_TOP_MODULES: usize = 10;

/// A path from the crate's root: `crate::host::netlink` is `["host", "netlink"]`.
type ItemPath = Vec<String>;

pub fn check(workspace: &Path) -> Result<()> {
    let mut problems = Vec::new();
    for name in ["limiter-agent", "limiter-policy", "limiter-ebpf"] {
        let imports = Imports::read(&workspace.join(name).join("src"))?;
        let mut found = imports.cycles();
        if name == "limiter-agent" {
            found.extend(imports.layer_problems());
        }
        problems.extend(found.iter().map(|problem| format!("{name}: {problem}")));
    }
    ensure!(problems.is_empty(), "imports must run one way:\n{}", problems.join("\n"));
    Ok(())
}

/// What the modules of one crate use. Inline modules, such as `mod tests { }`, count too.
#[derive(Default)]
struct Imports {
    modules: BTreeSet<ItemPath>,
    /// Each path in the source, after the module that it is in.
    uses: Vec<(ItemPath, ItemPath)>,
    /// The name that each `use` adds to its module, and what that name stands for.
    aliases: BTreeMap<ItemPath, ItemPath>,
    /// The module that is being visited.
    current: ItemPath,
}

impl Imports {
    fn read(source: &Path) -> Result<Self> {
        let mut imports = Self::default();
        imports.read_module(&source.join("lib.rs"), source)?;
        Ok(imports)
    }

    /// Reads the current module from `file`, and then its children from `folder`.
    fn read_module(&mut self, file: &Path, folder: &Path) -> Result<()> {
        let parse = || anyhow::Ok(syn::parse_file(&fs::read_to_string(file)?)?);
        let syntax = parse().with_context(|| format!("cannot read {}", file.display()))?;
        self.visit_file(&syntax);
        for item in &syntax.items {
            if let syn::Item::Mod(ItemMod { ident, content: None, .. }) = item {
                let folder = folder.join(ident.to_string());
                let file = Some(folder.with_extension("rs")).filter(|file| file.exists());
                self.current.push(ident.to_string());
                self.read_module(&file.unwrap_or(folder.join("mod.rs")), &folder)?;
                self.current.pop();
            }
        }
        Ok(())
    }

    /// Records a path as the current module writes it, and returns it from the crate's root. A path into
    /// another crate comes out as an item of the current module, and so makes no edge.
    fn add(&mut self, segments: impl IntoIterator<Item = String>) -> ItemPath {
        let mut path = self.current.clone();
        for segment in segments {
            match &*segment {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ => path.push(segment),
            }
        }
        self.uses.push((self.current.clone(), path.clone()));
        path
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        let (target, name) = match tree {
            UseTree::Path(path) => return self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_tree(prefix, tree));
            }
            UseTree::Glob(_) => return drop(self.add(prefix.to_vec())),
            UseTree::Name(name) => (self.add(with(&name.ident)), None),
            UseTree::Rename(it) => (self.add(with(&it.ident)), Some(it.rename.to_string())),
        };
        let name = name.or(target.last().cloned());
        self.aliases.insert(self.current.iter().cloned().chain(name).collect(), target);
    }

    /// Follows re-exports, so that `super::Rule` leads to the sibling that defines `Rule`.
    fn resolve(&self, mut path: ItemPath) -> ItemPath {
        // `use anyhow::anyhow` would otherwise be followed for ever.
        let mut followed = BTreeSet::new();
        while let Some((alias, target)) = (1..=path.len())
            .filter(|&length| !self.modules.contains(&path[..length]))
            .find_map(|length| self.aliases.get_key_value(&path[..length]))
            && followed.insert(alias)
        {
            path = [target, &path[alias.len()..]].concat();
        }
        path
    }

    /// Each pair of siblings of which the first, or a module inside it, uses the second.
    fn edges(&self) -> BTreeSet<(ItemPath, ItemPath)> {
        let edge = |(user, used): &(ItemPath, ItemPath)| {
            let used = self.resolve(used.clone());
            let fork = user.iter().zip(&used).position(|(ours, theirs)| ours != theirs)?;
            let (from, to) = (user[..=fork].to_vec(), used[..=fork].to_vec());
            self.modules.contains(&to).then_some((from, to))
        };
        self.uses.iter().filter_map(edge).collect()
    }

    /// One line for each import that is part of a cycle.
    fn cycles(&self) -> Vec<String> {
        let edges = self.edges();
        let leads = |start: &ItemPath, goal: &ItemPath| {
            let (mut seen, mut waiting) = (BTreeSet::new(), vec![start]);
            while let Some(module) = waiting.pop() {
                let next = edges.iter().filter(|(from, _)| from == module).map(|(_, to)| to);
                waiting.extend(next.filter(|&to| seen.insert(to)));
            }
            seen.contains(goal)
        };
        let in_cycle = edges.iter().filter(|(from, to)| leads(to, from));
        in_cycle
            .map(|(from, to)| format!("{} uses {}, in a cycle", from.join("::"), to.join("::")))
            .collect()
    }

    fn layer_problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        let depth = |module: &ItemPath| LAYERS.iter().position(|&layer| *module == [layer]);
        let top: Vec<_> = self.modules.iter().filter(|module| module.len() == 1).collect();
        if top.len() > MOST_TOP_MODULES {
            problems.push(format!("{} top-level modules is over {MOST_TOP_MODULES}", top.len()));
        }
        for module in top.into_iter().filter(|module| depth(module).is_none()) {
            problems.push(format!("{} needs a place in LAYERS, in {}", module[0], file!()));
        }
        for (from, to) in self.edges() {
            if depth(&from).zip(depth(&to)).is_some_and(|(from, to)| to < from) {
                problems.push(format!("{} uses {}, which is above it", from[0], to[0]));
            }
        }
        problems
    }
}

impl Visit<'_> for Imports {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.current.push(module.ident.to_string());
        self.modules.insert(self.current.clone());
        visit::visit_item_mod(self, module);
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A lone name is a variable, or an item that a `use` has already brought in.
        if path.segments.len() > 1 {
            self.add(path.segments.iter().map(|segment| segment.ident.to_string()));
        }
        visit::visit_path(self, path);
    }

    /// Looks inside a macro that takes expressions, as `format!` does, or items and statements.
    fn visit_macro(&mut self, call: &Macro) {
        self.visit_path(&call.path);
        if let Ok(list) = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated) {
            list.iter().for_each(|expression| self.visit_expr(expression));
        } else if let Ok(statements) = call.parse_body_with(Block::parse_within) {
            statements.iter().for_each(|statement| self.visit_stmt(statement));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn imports(files: &[(&str, &str)]) -> Result<Imports> {
        let source = tempfile::tempdir()?;
        fs::create_dir(source.path().join("host"))?;
        files.iter().try_for_each(|(name, text)| fs::write(source.path().join(name), text))?;
        Imports::read(source.path())
    }

    #[test]
    fn a_cycle_is_found_through_re_exports_and_macros() -> Result<()> {
        let cycles_with = |c| {
            let host = "mod a; mod b; mod c; mod outside; pub use self::b::B;";
            let imports = imports(&[
                ("lib.rs", "mod host;"),
                ("host/mod.rs", host),
                ("host/a.rs", "use anyhow::anyhow; use super::{B as Renamed};"),
                ("host/b.rs", "pub struct B(crate::host::c::C);"),
                ("host/c.rs", c),
                ("host/outside.rs", "use super::a::*;"),
            ]);
            imports.map(|imports| imports.cycles())
        };
        assert_eq!(cycles_with("pub struct C;")?, [""; 0]);
        assert_eq!(
            cycles_with(r#"fn show() { println!("{}", super::a::NAME) }"#)?,
            [
                "host::a uses host::b, in a cycle",
                "host::b uses host::c, in a cycle",
                "host::c uses host::a, in a cycle",
            ]
        );
        Ok(())
    }

    #[test]
    fn a_layer_may_use_only_those_below_it() -> Result<()> {
        let root =
            "mod cli { use crate::daemon; } mod daemon {} mod host { use crate::cli::Args; }";
        let problems = imports(&[("lib.rs", root)])?.layer_problems();
        assert_eq!(problems, ["host uses cli, which is above it"]);
        Ok(())
    }

    #[test]
    fn eleven_top_level_modules_are_too_many() -> Result<()> {
        let root: String = (0..11).map(|number| format!("mod m{number} {{}}")).collect();
        let problems = imports(&[("lib.rs", &root)])?.layer_problems();
        assert_eq!(problems[0], "11 top-level modules is over 10");
        Ok(())
    }

    #[test]
    fn this_workspace_passes() -> Result<()> {
        check(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
    }
}
