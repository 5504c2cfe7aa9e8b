//! `#[derive(Configurable)]`.

use proc_macro2::TokenStream as Tokens;
use quote::{ToTokens, quote};
use syn::{DeriveInput, Result};

use crate::declaration::{Declaration, Role, Written, declarations};

pub fn expand(input: &DeriveInput) -> Result<Tokens> {
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    for declared in &declarations(input)? {
        let (name, default) = (declared.name, declared.default_value());
        let (read, write) = read_and_write(declared);
        reads.push(match &declared.when {
            Some(when) => quote!(#name: if #when { #read } else { #default }),
            None => quote!(#name: #read),
        });
        writes.push(declared.when.iter().fold(write, |write, when| quote!(if #when { #write })));
    }

    let ident = &input.ident;
    let (impl_generics, type_generics, where_clause) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #impl_generics ::quadrel::Configurable for #ident #type_generics #where_clause {
            fn from_config(config: &mut ::quadrel::Config<'_>) -> ::quadrel::config::Result<Self> {
                ::core::result::Result::Ok(Self { #(#reads),* })
            }

            fn to_config(&self, config: &mut ::quadrel::Config<'_>) -> ::quadrel::config::Result<()> {
                #(#writes)*
                ::core::result::Result::Ok(())
            }
        }
    })
}

/// The field's value in terms of `config`, and the statement that puts it there.
fn read_and_write(declared: &Declaration<'_>) -> (Tokens, Tokens) {
    let (name, default) = (declared.name, declared.default_value());
    let named = match &declared.role {
        Role::Weight(prefix) => prefix,
        _ => name,
    };
    let key = declared
        .key
        .as_ref()
        .map_or_else(|| named.to_string().into_token_stream(), ToTokens::to_token_stream);
    let write = match declared.written {
        Written::Always => quote!(config.put_some(#key, &self.#name)?;),
        Written::Rare => quote!(config.put_unless(#key, &self.#name, &#default)?;),
        Written::Own => quote!(config.put_own(#key, &self.#name, &#default)?;),
    };
    match declared.role {
        Role::Hidden if declared.key.is_none() => (default, quote!()),
        Role::Argument => (quote!(config.require(#key)?), write),
        Role::Option | Role::Hidden => (quote!(config.take(#key)?.unwrap_or_else(|| #default)), write),
        Role::Weight(_) | Role::Statistic => {
            (quote!(config.take_weight(#key, #default)?), quote!(config.put_weight(#key, &self.#name)?;))
        }
        Role::Seed | Role::Flattened => (
            quote!(::quadrel::Configurable::from_config(config)?),
            quote!(::quadrel::Configurable::to_config(&self.#name, config)?;),
        ),
    }
}
