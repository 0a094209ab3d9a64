def pytest_addoption(parser):
    parser.addoption("--rewrite", action="store_true", help="put the real output in the manual's pages")
