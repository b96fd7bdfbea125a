//! The derive behind `ryarn-mapreduce`'s keys and values. Use it through that crate.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Data, DeriveInput, Error, Field, Fields, Lifetime, Result, parse_quote};

/// Makes a struct or an enum a key or a value that sorts by variant, then field by field.
/// `#[datum(descending)]` reverses a field's order.
#[proc_macro_derive(Datum, attributes(datum))]
pub fn derive_datum(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    syn::parse(input).and_then(expand).unwrap_or_else(Error::into_compile_error).into()
}

/// The code for one struct, or one variant.
struct Shape {
    pattern: TokenStream,
    encode: TokenStream,
    decode: TokenStream,
}

fn expand(input: DeriveInput) -> Result<TokenStream> {
    let (encode, decode) = match &input.data {
        Data::Struct(data) => {
            let Shape { pattern, encode, decode } = shape(quote!(Self), &data.fields)?;
            (quote!(let #pattern = self; #encode), quote!(::core::result::Result::Ok(#decode)))
        }
        Data::Enum(data) => {
            let (mut encodes, mut decodes) = (Vec::new(), Vec::new());
            for (tag, variant) in (0u64..).zip(&data.variants) {
                let name = &variant.ident;
                let Shape { pattern, encode, decode } = shape(quote!(Self::#name), &variant.fields)?;
                encodes.push(
                    quote!(#pattern => { ::ryarn_mapreduce::Datum::encode(&#tag, false, out); #encode }),
                );
                decodes.push(quote!(#tag => ::core::result::Result::Ok(#decode),));
            }
            let decode = quote! {
                match <u64 as ::ryarn_mapreduce::Datum>::decode(input, false)? {
                    #(#decodes)*
                    _ => ::core::result::Result::Err(::ryarn_mapreduce::Malformed),
                }
            };
            (quote!(match self { #(#encodes)* }), decode)
        }
        Data::Union(_) => return Err(Error::new_spanned(&input, "a union cannot be a key or a value")),
    };

    let mut generics = input.generics.clone();
    let mut lifetimes = input.generics.lifetimes().map(|parameter| parameter.lifetime.clone());
    let lifetime = lifetimes.next().unwrap_or_else(|| {
        let lifetime = Lifetime::new("'datum", Span::call_site());
        generics.params.insert(0, parse_quote!(#lifetime));
        lifetime
    });
    if let Some(second) = lifetimes.next() {
        return Err(Error::new_spanned(second, "a key or a value borrows from one record: use one lifetime"));
    }
    for parameter in generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(::ryarn_mapreduce::Datum<#lifetime>));
    }
    let (parameters, _, bounds) = generics.split_for_impl();
    let (_, arguments, _) = input.generics.split_for_impl();
    let name = &input.ident;
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::ryarn_mapreduce::Datum<#lifetime> for #name #arguments #bounds {
            #[inline]
            fn encode(&self, last: bool, out: &mut ::std::vec::Vec<u8>) {
                #encode
            }

            #[inline]
            fn decode(
                input: &mut ::ryarn_mapreduce::Encoded<#lifetime>,
                last: bool,
            ) -> ::core::result::Result<Self, ::ryarn_mapreduce::Malformed> {
                #decode
            }
        }
    })
}

fn shape(path: TokenStream, fields: &Fields) -> Result<Shape> {
    let members: Vec<_> = fields.members().collect();
    let bindings: Vec<_> = (0..fields.len()).map(|index| format_ident!("field_{index}")).collect();
    let (mut encodes, mut decodes) = (Vec::new(), Vec::new());
    for (index, (field, binding)) in fields.iter().zip(&bindings).enumerate() {
        let last = if index + 1 == fields.len() { quote!(last) } else { quote!(false) };
        if is_descending(field)? {
            encodes.push(quote!(::ryarn_mapreduce::encode_descending(#binding, out);));
            decodes.push(quote!(::ryarn_mapreduce::decode_descending(input)?));
        } else {
            encodes.push(quote!(::ryarn_mapreduce::Datum::encode(#binding, #last, out);));
            decodes.push(quote!(::ryarn_mapreduce::Datum::decode(input, #last)?));
        }
    }
    Ok(Shape {
        pattern: quote!(#path { #(#members: #bindings),* }),
        encode: quote!(#(#encodes)*),
        decode: quote!(#path { #(#members: #decodes),* }),
    })
}

fn is_descending(field: &Field) -> Result<bool> {
    let mut descending = false;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("datum")) {
        attribute.parse_nested_meta(|option| {
            descending = option.path.is_ident("descending");
            if descending { Ok(()) } else { Err(option.error("the only option is `descending`")) }
        })?;
    }
    Ok(descending)
}
