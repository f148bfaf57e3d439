ferrule_data(ferrule lib/ferrule/python/ferrule)
