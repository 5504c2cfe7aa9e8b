//! `#[derive(Module)]`. Use it through the `quadrel` crate.

mod configurable;
mod declaration;
mod options;

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Expr, Field, Member, Path, Result, parse_macro_input};

/// Implements `Module` for a struct that implements `Forward`.
///
/// Every field must implement `Field`, as weights, layers, modules, plain numbers and collections of those do,
/// so that no weight can be left out of training or cloning. Any other field needs an attribute:
///
/// - `#[module(plain)]`: it holds no weights, and its own `Clone` copies it.
/// - `#[module(clone_with = path)]`: it holds no weights, and `path(&field, &mut Cloner)` copies it.
///
/// The class name is the struct's, unless it has `#[module(class = expression)]`.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    expand(&parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Writes a layer's constructor, its builder methods and its [`Configurable`] from its fields.
///
/// | Field | Gets |
/// |---|---|
/// | `#[argument]` | A parameter of `new`. If there is none, the struct also gets `Default` |
/// | `#[option]`, `#[option(default = value)]` | A builder method with the field's name and documentation |
/// | `#[option(weight)]` | `kernel` to tie it, `kernel_initializer`, `kernel_regularizer` and `kernel_constraint` |
/// | `#[option(weight = prefix)]` | The same, with `prefix_initializer` and so on |
/// | `#[option(statistic)]` | A weight that is not trained, and `moving_mean_initializer` |
/// | `#[option(seed)]` | `seed`, for a `Randomness` |
/// | `#[option(hidden, default = value)]`, or no attribute | That value, or its type's default |
///
/// A field of type `Option<T>` is set from a `T`. With `into` it is set from anything that converts.
#[proc_macro_derive(Options, attributes(argument, option))]
pub fn derive_options(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input);
    let both = || Ok(Tokens::from_iter([options::expand(&input)?, configurable::expand(&input)?]));
    both().unwrap_or_else(Error::into_compile_error).into()
}

/// Reads and writes the fields that [`Options`] would declare, under their own names. An option that is `None` is left
/// out. These words of `#[argument]` and `#[option]` concern only files:
///
/// | Word | The option |
/// |---|---|
/// | `key = name` | Goes by another name. This also saves a `hidden` one |
/// | `when = condition` | Exists only if the condition holds |
/// | `rare` | Is left out while it has its default, since Keras does not always take it |
/// | `own` | Is unknown to Keras, and is kept where Keras does not look |
/// | `flatten` | Is itself `Configurable`, and its options count as this struct's |
#[proc_macro_derive(Configurable, attributes(argument, option))]
pub fn derive_configurable(input: TokenStream) -> TokenStream {
    configurable::expand(&parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

enum Kind {
    Tracked,
    Plain,
    ClonedWith(Path),
}

fn expand(input: &DeriveInput) -> Result<Tokens> {
    let Data::Struct(data) = &input.data else {
        let message = "`Module` can be derived only for a struct; wrap this in one, or implement it by hand";
        return Err(Error::new(input.ident.span(), message));
    };

    let (mut visits, mut clones) = (Vec::new(), Vec::new());
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let (span, name) = (field.ty.span(), name(&member));
        let clone = match kind(field)? {
            Kind::Plain => quote_spanned!(span=> ::core::clone::Clone::clone(&self.#member)),
            Kind::ClonedWith(path) => quote!(#path(&self.#member, cloner)),
            Kind::Tracked => {
                let ty = &field.ty;
                let tracked = quote_spanned!(span=> <#ty as ::quadrel::Field>);
                visits.push(quote!(#tracked::visit_as(&self.#member, #name, visitor);));
                quote!(#tracked::clone_field(&self.#member, cloner))
            }
        };
        clones.push(quote!(#member: #clone));
    }

    let (ident, class) = (&input.ident, class(input)?);
    let (impl_generics, type_generics, where_clause) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #impl_generics ::quadrel::Module for #ident #type_generics #where_clause {
            fn class_name(&self) -> &'static str {
                #class
            }

            fn visit(&self, visitor: &mut ::quadrel::Visitor<'_>) {
                #(#visits)*
            }

            fn clone_with(&self, cloner: &mut ::quadrel::Cloner) -> ::std::boxed::Box<dyn ::quadrel::Module> {
                ::std::boxed::Box::new(Self { #(#clones),* })
            }
        }
    })
}

fn class(input: &DeriveInput) -> Result<Tokens> {
    let name = input.ident.unraw().to_string();
    let mut class = quote!(#name);
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("class") {
                return Err(option.error("this belongs on a field; a struct takes only `class = name`"));
            }
            let chosen: Expr = option.value()?.parse()?;
            class = quote!(#chosen);
            Ok(())
        })?;
    }
    Ok(class)
}

fn name(member: &Member) -> String {
    match member {
        Member::Named(ident) => ident.unraw().to_string(),
        Member::Unnamed(index) => index.index.to_string(),
    }
}

fn kind(field: &Field) -> Result<Kind> {
    let mut kind = Kind::Tracked;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|option| {
            kind = match kind {
                Kind::Tracked if option.path.is_ident("plain") => Kind::Plain,
                Kind::Tracked if option.path.is_ident("clone_with") => {
                    Kind::ClonedWith(option.value()?.parse()?)
                }
                _ => return Err(option.error("expected just one of `plain` and `clone_with = path`")),
            };
            Ok(())
        })?;
    }
    Ok(kind)
}

#[cfg(test)]
mod tests {
    use syn::parse_quote;

    use super::*;

    #[test]
    fn what_cannot_be_derived_is_explained() {
        let cases: [(DeriveInput, &str); 4] = [
            (parse_quote! { enum Either { A, B } }, "only for a struct"),
            (parse_quote! { #[module(plain)] struct Whole; }, "belongs on a field"),
            (parse_quote! { struct Typo { #[module(plane)] size: Size } }, "`plain`"),
            (parse_quote! { struct Both { #[module(plain, clone_with = f)] size: Size } }, "just one"),
        ];
        for (input, explanation) in cases {
            let message = expand(&input).expect_err(explanation).to_string();
            assert!(message.contains(explanation), "{message}");
        }
    }
}
