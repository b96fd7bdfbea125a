//! Generates the messages with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["rpc.proto", "calls.proto", "tokens.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().btree_map(".").compile_fds(files)?)
}
