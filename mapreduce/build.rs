//! Generates the messages between a job's client, master and workers.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["mapreduce.proto"], ["proto", "../proto/proto"])?;
    let builder = tonic_prost_build::configure().extern_path(".ryarn.v1", "::ryarn_proto").btree_map(".");
    Ok(builder.compile_fds(descriptors)?)
}
