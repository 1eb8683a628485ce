//! Modules, their variables and their kernels.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use warpshim_ptx::syntax::{self, Item, Space};

use crate::code::{Code, window};
use crate::{decode, initialiser};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Syntax(#[from] syntax::ParseError),
    #[error("only .address_size 64 is supported")]
    AddressSize,
    #[error("variable {0} is too large")]
    TooLarge(String),
    #[error("the initialiser of {0} is too long, or names what the module does not define")]
    Initialiser(String),
}

/// A `.global` or `.const` variable.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub size: usize,
    pub align: usize,
    pub constant: bool,
    pub managed: bool,
}

/// Parsed PTX whose variables have no addresses yet.
pub struct Module {
    pub(crate) syntax: Arc<syntax::Module>,
    pub(crate) fmad: bool,
    /// Positions among the items. A definition wins over a declaration.
    items: HashMap<String, usize>,
    variables: Vec<Variable>,
    declarations: Vec<syntax::Variable>,
}

impl Module {
    /// `fmad` is false for code built with `--fmad false`.
    pub fn parse(ptx: &str, fmad: bool) -> Result<Self, LoadError> {
        let syntax = syntax::parse(ptx)?;
        if syntax.address_size != 64 {
            return Err(LoadError::AddressSize);
        }
        let in_memory = |variable: &&syntax::Variable| {
            matches!(variable.space, Space::Global | Space::Const)
                && variable.linkage != Some(syntax::Linkage::Extern)
        };
        let declarations: Vec<_> = syntax.variables().filter(in_memory).cloned().collect();
        let variables = declarations.iter().map(describe).collect::<Result<_, _>>()?;
        let items = index_items(&syntax);
        let module = Self { syntax: Arc::new(syntax), fmad, items, variables, declarations };
        for variable in &module.declarations {
            initialiser::evaluate(variable, &|name| module.item(name).map(|_| 0))
                .ok_or_else(|| LoadError::Initialiser(variable.name.clone()))?;
        }
        Ok(module)
    }

    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// Takes one address for each of [`Self::variables`].
    pub fn place(self, addresses: Vec<u64>) -> Program {
        assert_eq!(addresses.len(), self.variables.len(), "one address for each variable");
        let names = self.variables.iter().map(|variable| variable.name.clone());
        let addresses = names.zip(addresses).collect();
        let kernels = self.syntax.kernels().map(|kernel| (kernel.name.clone(), OnceLock::new()));
        Program(Arc::new(Placed { kernels: kernels.collect(), addresses, module: self }))
    }

    pub(crate) fn item(&self, name: &str) -> Option<(usize, &Item)> {
        self.items.get(name).map(|&index| (index, &self.syntax.items[index]))
    }
}

fn describe(variable: &syntax::Variable) -> Result<Variable, LoadError> {
    let name = variable.name.clone();
    if variable.bytes() > 1 << 40 {
        return Err(LoadError::TooLarge(name));
    }
    Ok(Variable {
        name,
        size: variable.bytes() as usize,
        align: variable.alignment() as usize,
        constant: variable.space == Space::Const,
        managed: variable.managed,
    })
}

fn index_items(module: &syntax::Module) -> HashMap<String, usize> {
    let mut items = HashMap::new();
    for (index, item) in module.items.iter().enumerate() {
        match item {
            Item::Function(function) if function.body.is_none() => {
                items.entry(function.name.clone()).or_insert(index);
            }
            Item::Function(syntax::Function { name, .. })
            | Item::Variable(syntax::Variable { name, .. }) => {
                items.insert(name.clone(), index);
            }
            Item::Alias { name, target } => {
                items.extend(items.get(target).map(|&index| (name.clone(), index)));
            }
            Item::Pragma(_) => {}
        }
    }
    items
}

/// A module whose variables have addresses.
#[derive(Clone)]
pub struct Program(Arc<Placed>);

pub(crate) struct Placed {
    pub module: Module,
    addresses: HashMap<String, u64>,
    kernels: HashMap<String, OnceLock<Arc<Kernel>>>,
}

impl Placed {
    /// Of a variable in global or constant memory, or of a function.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        match self.module.item(name)? {
            (index, Item::Function(_)) => Some(window::FUNCTIONS + index as u64),
            _ => self.addresses.get(name).copied(),
        }
    }
}

impl Program {
    pub fn variables(&self) -> &[Variable] {
        self.0.module.variables()
    }

    pub fn address(&self, variable: usize) -> u64 {
        self.0.addresses[&self.variables()[variable].name]
    }

    /// What the loader is to copy to the variable's address.
    pub fn initial_bytes(&self, variable: usize) -> Vec<u8> {
        let address_of = |name: &str| Some(self.0.address_of(name).unwrap_or(0));
        let mut bytes = initialiser::evaluate(&self.0.module.declarations[variable], &address_of)
            .expect("parsing checked the initialiser");
        bytes.resize(self.variables()[variable].size, 0);
        bytes
    }

    pub fn kernel_names(&self) -> Vec<String> {
        self.0.module.syntax.kernels().map(|kernel| kernel.name.clone()).collect()
    }

    /// Decodes the kernel at the first call. What the engine lacks faults only when it is executed.
    pub fn kernel(&self, name: &str) -> Option<Arc<Kernel>> {
        let (kernel, (item, _)) = (self.0.kernels.get(name)?, self.0.module.item(name)?);
        Some(kernel.get_or_init(|| Arc::new(decode::kernel(&self.0, item))).clone())
    }
}

pub struct Kernel {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub parameter_bytes: usize,
    pub static_shared: u32,
    pub local_bytes: u32,
    /// The product of `.maxntid`.
    pub max_threads: Option<u32>,
    pub required_threads: Option<[u32; 3]>,
    /// The shared address at which dynamic shared memory starts.
    pub(crate) dynamic_shared_start: u32,
    pub(crate) code: Code,
    pub(crate) syntax: Arc<syntax::Module>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub offset: usize,
    pub size: usize,
}
