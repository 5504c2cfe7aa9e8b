//! What `#[argument]` and `#[option]` say about a field.

use proc_macro2::TokenStream as Tokens;
use quote::quote;
use syn::{Data, DeriveInput, Error, Expr, Field, Ident, Meta, Result, Token};

pub enum Role {
    Hidden,
    Argument,
    Option,
    /// With the prefix of its options.
    Weight(Ident),
    Statistic,
    Seed,
    Flattened,
}

/// When and where an option is written.
#[derive(PartialEq)]
pub enum Written {
    Always,
    Rare,
    Own,
}

pub struct Declaration<'a> {
    pub field: &'a Field,
    pub name: &'a Ident,
    pub role: Role,
    pub default: Option<Expr>,
    pub into: bool,
    pub key: Option<Expr>,
    pub when: Option<Expr>,
    pub written: Written,
}

pub fn declarations(input: &DeriveInput) -> Result<Vec<Declaration<'_>>> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(input.ident.span(), "options can be derived only for a struct"));
    };
    data.fields.iter().map(Declaration::of).collect()
}

impl<'a> Declaration<'a> {
    fn of(field: &'a Field) -> Result<Self> {
        let name = field.ident.as_ref().ok_or_else(|| Error::new_spanned(field, "an option needs a name"))?;
        let (role, written, into, [default, key, when]) =
            (Role::Hidden, Written::Always, false, [None, None, None]);
        let mut declared = Self { field, name, role, default, into, key, when, written };
        for attribute in &field.attrs {
            declared.role = match attribute.path().get_ident().map(Ident::to_string).as_deref() {
                Some("argument") => Role::Argument,
                Some("option") => Role::Option,
                _ => continue,
            };
            if matches!(attribute.meta, Meta::Path(_)) {
                continue;
            }
            attribute.parse_nested_meta(|word| {
                match word.path.require_ident()?.to_string().as_str() {
                    "default" => declared.default = Some(word.value()?.parse()?),
                    "key" => declared.key = Some(word.value()?.parse()?),
                    "when" => declared.when = Some(word.value()?.parse()?),
                    "into" => declared.into = true,
                    "rare" => declared.written = Written::Rare,
                    "own" => declared.written = Written::Own,
                    "weight" if word.input.peek(Token![=]) => {
                        declared.role = Role::Weight(word.value()?.parse()?)
                    }
                    "weight" => declared.role = Role::Weight(name.clone()),
                    "statistic" => declared.role = Role::Statistic,
                    "seed" => declared.role = Role::Seed,
                    "flatten" => declared.role = Role::Flattened,
                    "hidden" => declared.role = Role::Hidden,
                    _ => return Err(word.error("expected a word that `derive(Options)` documents")),
                }
                Ok(())
            })?;
        }
        Ok(declared)
    }

    /// The field's value unless something sets it.
    pub fn default_value(&self) -> Tokens {
        let ty = &self.field.ty;
        match (&self.role, &self.default) {
            (Role::Statistic, _) => quote!(::quadrel::Weight::non_trainable()),
            (_, Some(default)) if self.into => quote!(::core::convert::Into::<#ty>::into(#default)),
            (_, Some(default)) => quote!(#default),
            (_, None) => quote!(<#ty as ::core::default::Default>::default()),
        }
    }
}
