# A Ray that does not find this file in its home folder asks the cloud providers' metadata servers
# where it runs, even with usage statistics off. See ../driver.py.
{}
