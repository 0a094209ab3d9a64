//! Keeps a weight in step across two mock devices and the host.

use tensor_copy_store::device_abstraction::mock::MockDevice;
use tensor_copy_store::{CopyStore, Replica};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = CopyStore::new();
    let master = Replica::on_host("w on the host", vec![0; 4]);
    let mut copies = Vec::new();
    for index in 0..2 {
        let mock = MockDevice::builder().index(index).build();
        let buffer = mock.context().alloc(4)?;
        let stream = mock.context().create_stream()?;
        let copy = Replica::on_device(&format!("w on mock {index}"), buffer, &stream)?;
        store.insert(&copy, &master)?;
        copies.push(copy);
    }

    copies[1].write(&[1, 2, 3, 4])?;
    store.mark_modified(&copies[1]);
    println!(
        "before the refresh: {:?}",
        store.fetch(&master).as_deref().unwrap_or_default()
    );
    println!("{} copies made", store.refresh(&copies[1])?);
    for replica in copies.iter().chain([&master]) {
        println!("{}: {:?}", replica.name(), replica.to_vec()?);
    }
    Ok(())
}
