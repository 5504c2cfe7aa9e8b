//! `#[derive(Options)]`.

use proc_macro2::TokenStream as Tokens;
use quote::{ToTokens, format_ident, quote};
use syn::{DeriveInput, GenericArgument, Ident, PathArguments, Result, Type};

use crate::declaration::{Declaration, Role, declarations};

pub fn expand(input: &DeriveInput) -> Result<Tokens> {
    let (mut parameters, mut values, mut methods) = (Vec::new(), Vec::new(), Vec::new());
    for declared in &declarations(input)? {
        let Declaration { field, name, role, default, into, .. } = declared;
        let (taken, stored) = parameter(name, &field.ty, *into);
        let docs: Vec<_> = field.attrs.iter().filter(|attribute| attribute.path().is_ident("doc")).collect();

        let value = if matches!(role, Role::Argument) { stored.clone() } else { declared.default_value() };
        values.push(quote!(#name: #value));
        match role {
            Role::Hidden | Role::Flattened => {}
            Role::Argument => parameters.push(taken),
            Role::Option => {
                let fallback = docs.is_empty().then(|| format!("Keras's `{name}`.")).into_iter();
                let default = default.iter().map(|value| {
                    format!(" The default is `{}`.", value.to_token_stream().to_string().replace(' ', ""))
                });
                methods.push(quote! {
                    #(#docs)* #(#[doc = #fallback])* #(#[doc = #default])*
                    pub fn #name(self, #taken) -> Self {
                        Self { #name: #stored, ..self }
                    }
                });
            }
            Role::Weight(prefix) => {
                let tie = format!(" Uses this weight as `{name}`. A share of another layer's ties the two.");
                methods.extend(WEIGHT_OPTIONS.map(|option| weight_option(name, prefix, option)));
                methods.push(quote! {
                    #(#docs)* #[doc = #tie]
                    pub fn #name(self, weight: ::quadrel::Weight) -> Self {
                        Self { #name: self.#name.tied_to(weight), ..self }
                    }
                });
            }
            Role::Seed => methods.push(quote! {
                /// Makes its draws reproducible, whatever model it is in.
                pub fn seed(self, seed: u64) -> Self {
                    Self { #name: ::quadrel::Randomness::seeded(seed), ..self }
                }
            }),
            Role::Statistic => methods.push(weight_option(name, name, "initializer")),
        }
    }

    let ident = &input.ident;
    let (impl_generics, type_generics, where_clause) = input.generics.split_for_impl();
    let default = parameters.is_empty().then(|| {
        quote! {
            impl #impl_generics ::core::default::Default for #ident #type_generics #where_clause {
                fn default() -> Self {
                    Self::new()
                }
            }
        }
    });
    Ok(quote! {
        #[automatically_derived]
        #[allow(clippy::needless_update, reason = "a struct may have one field")]
        impl #impl_generics #ident #type_generics #where_clause {
            /// With Keras's defaults.
            pub fn new(#(#parameters),*) -> Self {
                Self { #(#values),* }
            }

            #(#methods)*
        }

        #default
    })
}

const WEIGHT_OPTIONS: [&str; 3] = ["initializer", "regularizer", "constraint"];

fn weight_option(weight: &Ident, prefix: &Ident, option: &str) -> Tokens {
    let (ty, doc) = match option {
        "initializer" => (quote!(::quadrel::Init), format!("How `{weight}` gets its first value.")),
        "regularizer" => (quote!(impl ::quadrel::Regularizer), format!("A penalty on `{weight}`.")),
        _ => (quote!(impl ::quadrel::Constraint), format!("What `{weight}` must meet after each update.")),
    };
    let (method, option) = (format_ident!("{prefix}_{option}"), format_ident!("{option}"));
    quote! {
        #[doc = #doc]
        pub fn #method(self, #option: #ty) -> Self {
            Self { #weight: self.#weight.#option(#option), ..self }
        }
    }
}

/// The parameter that sets a field of this type, and the field's value in terms of it.
fn parameter(name: &Ident, ty: &Type, into: bool) -> (Tokens, Tokens) {
    match inside_option(ty) {
        Some(inner) => {
            let (taken, stored) = parameter(name, inner, into);
            (taken, quote!(::core::option::Option::Some(#stored)))
        }
        None if into => (quote!(#name: impl ::core::convert::Into<#ty>), quote!(#name.into())),
        None => (quote!(#name: #ty), quote!(#name)),
    }
}

fn inside_option(ty: &Type) -> Option<&Type> {
    let Type::Path(path) = ty else { return None };
    let segment = path.path.segments.last().filter(|segment| segment.ident == "Option")?;
    let PathArguments::AngleBracketed(generics) = &segment.arguments else { return None };
    let GenericArgument::Type(inner) = generics.args.first()? else { return None };
    Some(inner)
}
